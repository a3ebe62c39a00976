#pragma once

#include <string>

#include "base/file.h"
#include "rpc/coordinator_client.h"

// Data sets that came with their jobs, in this machine's cache. All of its workers share them.
namespace lockstep::worker {

Path UploadFolder(const std::string& sha256);

// Fills that folder, unless it is there already. One that has not been kept for 30 days goes.
absl::Status FetchUpload(const std::string& sha256, const rpc::CoordinatorClient& coordinator);

void KeepUpload(const std::string& sha256);

}  // namespace lockstep::worker
