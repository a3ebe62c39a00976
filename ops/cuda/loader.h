#pragma once

#include <memory>

#include "ops/backend.h"
#include "ops/cuda/entry.h"

namespace lockstep::ops::cuda {

// Loads liblockstep_cuda.so, for good, and opens a GPU with it. UNAVAILABLE says why this machine
// or this build has none to give; without a driver, that answer loads nothing and comes at once.
//
// The library is looked for beside the program, in ../ops/cuda from there, and in a test's
// runfiles. A process that has called this must not fork without exec.
absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(int device_index);
absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(const Options& options);

}  // namespace lockstep::ops::cuda
