#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "cli/exit.h"

namespace lockstep::cli {

struct CredentialsOptions {
  std::string folder;
  std::vector<std::string> hosts;
  std::vector<std::string> scrapers;
  std::vector<std::string> viewers;
  std::vector<std::string> users;
  std::vector<std::string> admins;
  std::vector<std::string> revoked;
  bool renew = false;
  bool json = false;
};

// Makes a cluster's folder of credentials, or changes it.
Result ManageCredentials(const CredentialsOptions& options);

// The file by which the ranks of this user's runs trust each other. The first to ask makes it.
absl::StatusOr<Path> CredentialsForRanks();

}  // namespace lockstep::cli
