#include "rpc/access.h"

#include <atomic>
#include <map>
#include <mutex>

#include <absl/strings/escaping.h>
#include <absl/strings/strip.h>
#include <google/protobuf/json/json.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sha256.h"

namespace lockstep::rpc {
namespace {

constexpr std::string_view kBearer = "Bearer ";

struct Access {
  std::optional<v1::Credentials> credentials;
  // Empty if the credentials are not from a file.
  Path file;
  std::atomic<bool> nodes_administer = false;

  std::mutex mutex;
  std::string authorization;
  // By the hash of the token.
  std::map<std::string, v1::Account> accounts;
  Instant read_at;
  bool warned = false;
};

Access& TheAccess() {
  static Access& access = *new Access();
  return access;
}

// The parser's own message could quote a secret.
absl::StatusOr<v1::Credentials> Parse(std::string_view text) {
  v1::Credentials credentials;
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  const bool parsed = google::protobuf::json::JsonStringToMessage(text, &credentials,
                                                                  {.ignore_unknown_fields = true})
                          .ok();
  if (parsed && credentials.format_version() > kCredentialsFormat)
    return BadInput("is from a later version of lockstep");
  if (!parsed || credentials.token().empty() ||
      !absl::StrContains(credentials.authority(), "CERTIFICATE")) {
    return BadInput("is not one of the .json files that `lockstep credentials` writes");
  }
  for (v1::Account& account : *credentials.mutable_accounts()) {
    if (credentials.format_version() < 2 && account.name() == "prometheus" &&
        account.role() == "viewer")
      account.set_role("metrics");
  }
  return credentials;
}

void TakeAccounts(const v1::Credentials& credentials, Access& access) {
  access.accounts.clear();
  for (const v1::Account& account : credentials.accounts())
    access.accounts[account.token_sha256()] = account;
}

std::optional<v1::Account> FindAccount(std::string_view token) {
  const std::string hash = Sha256().Add(token).Finish();
  Access& access = TheAccess();
  const std::scoped_lock lock(access.mutex);
  if (!access.file.empty() && Now() - access.read_at > std::chrono::seconds(1)) {
    access.read_at = Now();
    const absl::StatusOr<v1::Credentials> latest = ReadCredentials(access.file);
    if (latest.ok()) TakeAccounts(*latest, access);
    if (!std::exchange(access.warned, !latest.ok()) && !latest.ok()) {
      Warn(latest.status().message(), "; keeping the accounts as they were");
    }
  }
  const auto found = access.accounts.find(hash);
  return found == access.accounts.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

absl::StatusOr<v1::Credentials> ReadCredentials(const Path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 16 << 20));
  std::error_code ignored;
  using std::filesystem::perms;
  if ((std::filesystem::status(file, ignored).permissions() & perms::others_all) != perms::none) {
    return BadInput(file.string(), ": other users can read it; run chmod 600 on it");
  }
  return At(file.string(), Parse(text));
}

absl::Status LoadAccess() {
  Access& access = TheAccess();
  access.credentials.reset();
  access.file.clear();
  std::string token = Environment(kTokenVariable);
  if (const std::string given = Environment(kCredentialsVariable); !given.empty()) {
    // Whatever it holds may be a secret, unless it is the name of a file.
    const bool is_path =
        Exists(given) || (!absl::StrContains(given, "{") && !given.starts_with("lockstep_"));
    const absl::StatusOr<v1::Credentials> read = is_path ? ReadCredentials(given) : Parse(given);
    RETURN_IF_ERROR(
        At(absl::StrCat("--credentials or ", kCredentialsVariable), AsBadInput(read.status())));
    if (is_path) access.file = std::filesystem::absolute(given);
    access.credentials = *read;
    TakeAccounts(*read, access);
    token = read->token();
  }
  UseToken(token);
  return absl::OkStatus();
}

void UseToken(const std::string& token) {
  const std::scoped_lock lock(TheAccess().mutex);
  // Metadata must be plain ASCII.
  TheAccess().authorization = token.empty() ? "" : absl::StrCat(kBearer, absl::CHexEscape(token));
}

const v1::Credentials* OwnCredentials() {
  const std::optional<v1::Credentials>& credentials = TheAccess().credentials;
  return credentials ? &*credentials : nullptr;
}

std::string OwnAuthorization() {
  const std::scoped_lock lock(TheAccess().mutex);
  return TheAccess().authorization;
}

absl::StatusOr<Caller> Admit(std::string_view authorization, Right right) {
  const Access& access = TheAccess();
  if (!access.credentials) {
    const std::string own = OwnAuthorization();
    if (own.empty()) return absl::UnavailableError("it is starting");
    if (SecretsEqual(authorization, own)) return Caller();
    return absl::UnauthenticatedError(absl::StrCat("the token is missing or wrong; set ",
                                                   kTokenVariable, " to the coordinator's"));
  }
  const std::optional<v1::Account> account =
      absl::ConsumePrefix(&authorization, kBearer) ? FindAccount(authorization) : std::nullopt;
  if (!account) return absl::UnauthenticatedError("the token is missing, wrong or revoked");
  const bool is_node = account->role() == "node";
  const bool is_admin = account->role() == "admin" || (is_node && access.nodes_administer);
  const bool is_user = is_admin || account->role() == "user";
  const auto [allowed, wanted] = std::to_array<std::pair<bool, const char*>>(
      {{true, ""},
       {is_user || is_node || account->role() == "viewer", "a viewer"},
       {is_user, "a user"},
       {is_user || is_node, "a user"},
       {is_admin, "an admin"},
       {is_node, "a node"}})[static_cast<int>(right)];
  if (allowed) return Caller{account->name(), is_admin, is_node};
  return absl::PermissionDeniedError(absl::StrCat(
      "that is for ", wanted, ", and the role of ", account->name(), " is ", account->role(),
      is_node ? "; use a person's credentials, such as admin.json" : ""));
}

void LetNodesAdminister() { TheAccess().nodes_administer = true; }

}  // namespace lockstep::rpc
