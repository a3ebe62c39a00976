#pragma once

#include "rpc/coordinator_client.h"

namespace lockstep::rpc {

// Joins its parts, if it has any. The file appears only if all of it arrived whole.
absl::Status DownloadCheckpoint(const CoordinatorClient& client, const v1::Checkpoint& checkpoint,
                                const Path& file);

}  // namespace lockstep::rpc
