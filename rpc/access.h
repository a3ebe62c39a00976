#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "lockstep/v1/credentials.pb.h"

// Who this process is, and whom it serves. It has credentials, which bring TLS and accounts; or
// else one token for everybody. Both may come from variables, and so stay out of process lists.
// Until it has either, it serves nobody.
namespace lockstep::rpc {

// The path of a file of credentials, or its very contents.
inline constexpr char kCredentialsVariable[] = "LOCKSTEP_CREDENTIALS";
inline constexpr char kTokenVariable[] = "LOCKSTEP_TOKEN";

// Of cluster.json. Format 1 had no role for metrics alone.
inline constexpr int kCredentialsFormat = 2;

// Every cluster's certificate has this name, so that a node needs none of its own.
inline constexpr char kCertifiedName[] = "lockstep";

// Refuses a file that any user of the machine can read.
absl::StatusOr<v1::Credentials> ReadCredentials(const Path& file);

// Reads the two variables. Call it before any thread that uses the rest of this file.
absl::Status LoadAccess();

// For a process that has neither credentials nor a token.
void UseToken(const std::string& token);

// Null without credentials.
const v1::Credentials* OwnCredentials();
// The value of this process's `authorization` header, or "".
std::string OwnAuthorization();

// What a call needs.
enum class Right : uint8_t { kScrape, kView, kUse, kUpload, kAdminister, kBeANode };

struct Caller {
  // Empty without accounts.
  std::string name;
  bool is_admin = true;
  bool is_node = false;
};

// UNAUTHENTICATED or PERMISSION_DENIED. Changes to the accounts in the file count within a second.
absl::StatusOr<Caller> Admit(std::string_view authorization, Right right);

// For a private cluster, whose one token is that of its user too.
void LetNodesAdminister();

}  // namespace lockstep::rpc
