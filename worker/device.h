#pragma once

#include <memory>
#include <string>

#include "ops/backend.h"

namespace lockstep::worker {

// The back end for a job's `device`. `note` says why `auto` fell to the CPU, if it did.
absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const std::string& device, int threads,
                                                         std::string& note);

}  // namespace lockstep::worker
