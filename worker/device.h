#pragma once

#include <memory>
#include <string>

#include "lockstep/v1/cluster.pb.h"
#include "ops/core/backend.h"

// The back end for a job's `device`. `note` says why `auto` fell to the CPU, if it did.
namespace lockstep::worker {

absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const std::string& device, int threads,
                                                         std::string& note);
// With no GPU but the slot's.
absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const std::string& device, int threads,
                                                         const v1::Node& slot, std::string& note);

// For a job that cannot do without one.
absl::Status NoGpuError(std::string_view why);

}  // namespace lockstep::worker
