#pragma once

#include <string>

#include "base/file.h"
#include "rpc/coordinator_client.h"

// Data sets that came with their jobs, and the bases of adapters, in this machine's cache. All of
// its workers share them.
namespace lockstep::worker {

Path UploadFolder(const std::string& sha256);

// Fills that folder if need be. It stays while the result lives, whatever the clock does.
// UNAVAILABLE while another worker fills or removes it.
absl::StatusOr<Descriptor> HoldUpload(const std::string& sha256,
                                      const rpc::CoordinatorClient& coordinator);

// The same for a file of weights, which is then this one.
absl::StatusOr<Descriptor> HoldBase(const std::string& sha256,
                                    const rpc::CoordinatorClient& coordinator);
Path BaseFile(const std::string& sha256);

// A folder that nobody holds may go 30 days after this.
void KeepUpload(const std::string& sha256);

}  // namespace lockstep::worker
