#pragma once

#include <memory>
#include <string>

#include "ops/core/collectives.h"
#include "ops/cuda/queue.h"

namespace lockstep::ops::cuda {

absl::StatusOr<std::string> NewNcclUniqueId();

// Its operations run on a stream of their own. Any failure aborts the communicator, which ends
// those that are waiting for a peer. The queue must outlive it.
absl::StatusOr<std::unique_ptr<Collectives>> NewNcclGroup(Queue& queue, const Membership& member);

// "NCCL 2.28.9", or "no NCCL".
std::string NcclVersion();

}  // namespace lockstep::ops::cuda
