#include "rpc/local_token.h"

#include <fcntl.h>
#include <sys/file.h>

#include <optional>

#include <absl/strings/ascii.h>

#include "base/process.h"
#include "base/sha256.h"
#include "rpc/access.h"
#include "rpc/address.h"

namespace lockstep::rpc {
namespace {

Path FileFor(int port) { return StateFolder() / "tokens" / absl::StrCat(HostName(), "-", port); }

absl::StatusOr<std::string> Read(const Path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 4096));
  const std::string_view token = absl::StripAsciiWhitespace(text);
  if (token.empty()) return BadInput(file.string(), ": is empty; remove it");
  return std::string(token);
}

absl::StatusOr<std::string> ReadOrMake(int port) {
  const Path file = FileFor(port);
  absl::Status made = CreatePrivateFolder(file.parent_path());
  if (made.ok() && !Exists(file))
    made = CreateSecretOnce(file, "lockstep_" + UnguessableId() + UnguessableId() + "\n");
  if (!made.ok())
    return BadInput("cannot keep a token (", made.message(), "); set ", kTokenVariable);
  return Read(file);
}

// If the address is this machine's.
std::optional<int> LocalPort(const std::string& text) {
  absl::StatusOr<Address> address = Address::Parse(text);
  if (address.ok()) address = address->Resolve();
  if (!address.ok() || !Address{address->host, 0}.CheckCanListen().ok()) return std::nullopt;
  return address->port;
}

}  // namespace

absl::StatusOr<ServedToken> ServeWithLocalToken(int port) {
  if (!OwnAuthorization().empty()) return ServedToken();
  ASSIGN_OR_RETURN(std::string token, ReadOrMake(port));
  UseToken(token);
  // The user may have the same port on another address too, and then that one holds it.
  return ServedToken{std::move(token),
                     LockFile(FileFor(port), /*timeout_seconds=*/0.5).value_or(Descriptor())};
}

absl::Status ShareLocalToken(const std::string& coordinator) {
  if (!OwnAuthorization().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(At("--coordinator", Address::Parse(coordinator).status()));
  const std::optional<int> port = LocalPort(coordinator);
  if (!port) {
    return BadInput("--coordinator: ", coordinator,
                    " is another machine, so this needs --credentials, or its token in ",
                    kTokenVariable);
  }
  ASSIGN_OR_RETURN(const std::string token, ReadOrMake(*port));
  setenv(kTokenVariable, token.c_str(), /*replace=*/1);
  UseToken(token);
  return absl::OkStatus();
}

void FindLocalToken(const std::string& coordinator) {
  if (!OwnAuthorization().empty()) return;
  const std::optional<int> port = LocalPort(coordinator);
  if (!port) return;
  const Descriptor file(open(FileFor(*port).c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(file.get(), LOCK_SH | LOCK_NB) != 0) UseToken(Read(FileFor(*port)).value_or(""));
}

}  // namespace lockstep::rpc
