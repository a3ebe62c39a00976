#include "cli/commands/credentials.h"

#include <sys/stat.h>

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include "base/clock.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "job/message_json.h"
#include "rpc/access.h"
#include "rpc/certificates.h"

namespace lockstep::cli {
namespace {

constexpr char kCluster[] = "cluster";

// Call it before any other thread creates files.
auto ForOwnerOnly() {
  return absl::Cleanup([was = umask(077)] { umask(was); });
}

// The prefix lets scanners for secrets know one.
std::string AddAccount(const std::string& name, const std::string& role, v1::Credentials& cluster) {
  const std::string token = "lockstep_" + UnguessableId() + UnguessableId();
  v1::Account& account = *cluster.add_accounts();
  account.set_name(name);
  account.set_role(role);
  account.set_token_sha256(Sha256().Add(token).Finish());
  return token;
}

absl::Status Recertify(const rpc::Certified& authority, const std::vector<std::string>& hosts,
                       v1::Credentials& cluster) {
  for (const std::string& host : hosts) {
    if (std::ranges::count(cluster.hosts(), host) == 0) cluster.add_hosts(host);
  }
  const std::vector all(cluster.hosts().begin(), cluster.hosts().end());
  ASSIGN_OR_RETURN(const rpc::Certified certified, rpc::Certify(authority, all));
  cluster.set_certificate(certified.certificate);
  cluster.set_key(certified.key);
  return absl::OkStatus();
}

absl::StatusOr<v1::Credentials> NewCluster(const rpc::Certified& authority,
                                           const std::vector<std::string>& hosts) {
  v1::Credentials cluster;
  cluster.set_format_version(rpc::kCredentialsFormat);
  cluster.set_authority(authority.certificate);
  cluster.set_token(AddAccount(kCluster, "node", cluster));
  RETURN_IF_ERROR(Recertify(authority, hosts, cluster));
  return cluster;
}

// Collects what a command changes, so that a mistake anywhere in it changes nothing.
class Keyring {
 public:
  explicit Keyring(Path folder) : folder_(std::move(folder)) {}

  absl::Status Open(const CredentialsOptions& options) {
    if (Exists(FileOf(kCluster))) {
      ASSIGN_OR_RETURN(lock_, LockFile(folder_, /*timeout_seconds=*/30));
      ASSIGN_OR_RETURN(cluster_, rpc::ReadCredentials(FileOf(kCluster)));
      cluster_.set_format_version(rpc::kCredentialsFormat);
      if (!options.renew && options.hosts.empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(const std::string key, ReadFile(folder_ / "authority.key", 1 << 16));
      RETURN_IF_ERROR(Recertify({cluster_.authority(), key}, options.hosts, cluster_));
      return WriteAuthority({cluster_.authority(), key});
    }
    if (!Entries(folder_).empty())
      return BadInput(folder_.string(), " has no cluster.json, and is not empty");
    ASSIGN_OR_RETURN(const rpc::Certified authority, rpc::NewAuthority());
    ASSIGN_OR_RETURN(cluster_, NewCluster(authority, options.hosts));
    written_ = {{folder_ / "authority.key", authority.key}};
    RETURN_IF_ERROR(WriteAuthority(authority));
    RETURN_IF_ERROR(Add("admin", "admin"));
    return Add("prometheus", "metrics");
  }

  absl::Status Add(const std::string& name, const std::string& role) {
    const auto plain = [](char c) {
      return absl::ascii_isalnum(c) || std::string_view("._@-").find(c) != std::string_view::npos;
    };
    if (name.empty() || name.size() > 64 || !absl::ascii_isalnum(name[0]) ||
        !std::ranges::all_of(name, plain)) {
      return BadInput("--", role,
                      ": expected a name of up to 64 letters, digits and ._@-, but found ",
                      Quoted(name));
    }
    if (std::ranges::count(cluster_.accounts(), name, &v1::Account::name) > 0) {
      return BadInput("--", role, ": there is an account ", name,
                      " already; for a new token, add --revoke ", name);
    }
    v1::Credentials own;
    own.set_format_version(1);
    own.set_authority(cluster_.authority());
    own.set_token(AddAccount(name, role, cluster_));
    written_.emplace_back(FileOf(name), job::MessageJson(own));
    written_.emplace_back(FileOf(name, ".token"), own.token() + "\n");
    return absl::OkStatus();
  }

  absl::Status Revoke(const std::string& name) {
    const auto named = [&](const v1::Account& account) {
      return account.name() == name && name != kCluster;
    };
    const auto found = std::ranges::find_if(cluster_.accounts(), named);
    if (found == cluster_.accounts().end()) {
      return BadInput("--revoke: there is no account ", Quoted(name));
    }
    cluster_.mutable_accounts()->erase(found);
    removed_.insert(removed_.end(), {FileOf(name), FileOf(name, ".token")});
    return absl::OkStatus();
  }

  absl::Status Save() {
    written_.emplace_back(FileOf(kCluster), job::MessageJson(cluster_));
    for (const Path& file : removed_) RemoveFile(file);
    for (const auto& [file, text] : written_) RETURN_IF_ERROR(WriteFileAtomically(file, text));
    return absl::OkStatus();
  }

  // Each account's name, role and file.
  std::vector<std::vector<std::string>> Rows() const {
    std::vector<std::vector<std::string>> rows = {{"ACCOUNT", "ROLE", "FILE"}};
    for (const v1::Account& account : cluster_.accounts()) {
      rows.push_back({account.name(), account.role(), FileOf(account.name())});
    }
    return rows;
  }

 private:
  absl::Status WriteAuthority(const rpc::Certified& authority) {
    const std::vector hosts(cluster_.hosts().begin(), cluster_.hosts().end());
    ASSIGN_OR_RETURN(std::string pem, rpc::ConstrainAuthority(authority, hosts));
    written_.emplace_back(folder_ / "authority.pem", std::move(pem));
    return absl::OkStatus();
  }

  Path FileOf(const std::string& name, const char* ending = ".json") const {
    return folder_ / (name + ending);
  }

  const Path folder_;
  Descriptor lock_;
  v1::Credentials cluster_;
  std::vector<std::pair<Path, std::string>> written_;
  std::vector<Path> removed_;
};

absl::Status Change(const CredentialsOptions& options, Keyring& keyring) {
  RETURN_IF_ERROR(keyring.Open(options));
  for (const std::string& name : options.revoked) RETURN_IF_ERROR(keyring.Revoke(name));
  for (const auto& [names, role] : {std::pair{&options.scrapers, "metrics"},
                                    {&options.viewers, "viewer"},
                                    {&options.users, "user"},
                                    {&options.admins, "admin"}}) {
    for (const std::string& name : *names) RETURN_IF_ERROR(keyring.Add(name, role));
  }
  return CreateFolders(options.folder);
}

}  // namespace

Result ManageCredentials(const CredentialsOptions& options) {
  const auto secrecy = ForOwnerOnly();
  const Path file = Path(options.folder) / "cluster.json";
  const absl::StatusOr<std::string> before = ReadFile(file, 16 << 20);
  Keyring keyring(options.folder);
  RETURN_IF_ERROR(AsBadInput(Change(options, keyring)));
  RETURN_IF_ERROR(keyring.Save());
  if (before.ok() && before != ReadFile(file, 16 << 20)) {
    const bool has_new_certificate = options.renew || !options.hosts.empty();
    PrintError(absl::StrCat("copy the new ", file.string(), " to every node",
                            has_new_certificate ? ", and restart them" : ""));
  }
  Print(options.json ? RowsJson(keyring.Rows()) : Table(keyring.Rows()));
  return Exit::kDone;
}

absl::StatusOr<Path> CredentialsForRanks() {
  // A new one each year, well before its certificate expires. Ranks of one run start together.
  Path file = StateFolder() / absl::FormatTime("ranks-%Y.json", absl::Now(), absl::UTCTimeZone());
  if (Exists(file)) return file;
  const auto secrecy = ForOwnerOnly();
  RETURN_IF_ERROR(CreateFolders(file.parent_path()));
  ASSIGN_OR_RETURN(const rpc::Certified authority, rpc::NewAuthority());
  ASSIGN_OR_RETURN(const v1::Credentials credentials, NewCluster(authority, {}));
  RETURN_IF_ERROR(CreateSecretOnce(file, job::MessageJson(credentials)));
  return file;
}

}  // namespace lockstep::cli
