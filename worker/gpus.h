#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::worker {

// The GPUs that a worker may offer, of those that its --gpus flag names. UNAVAILABLE says why there
// are none. Child processes look at them, so that a broken one cannot take the worker with it, and
// one that computes anything wrong is left out with a warning.
absl::StatusOr<std::vector<v1::Gpu>> HealthyGpus(const std::string& flag);

// The body of such a process. It lists the GPUs, or checks one of them.
absl::Status RunGpuCheck(std::optional<int> index);

}  // namespace lockstep::worker
