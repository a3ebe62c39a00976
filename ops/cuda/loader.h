#pragma once

#include <memory>

#include "base/file.h"
#include "ops/core/backend.h"
#include "ops/cuda/entry.h"

namespace lockstep::ops::cuda {

// Both load liblockstep_cuda.so, for good. UNAVAILABLE says why this machine or this build has no
// GPU to give; without a driver, that answer loads nothing and comes at once. A process that has
// called them must not fork without exec.
//
// The library is `library` if that is given, or else $LOCKSTEP_CUDA_LIBRARY. Otherwise it is looked
// for beside the program, in ../lib and ../ops/cuda from there, and in a test's runfiles.
absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(const Options& options,
                                                     const Path& library = {});
absl::StatusOr<GpuInventory> ListGpus();

// The quick part of that answer, which starts no driver.
absl::Status CheckMayHaveGpus();

}  // namespace lockstep::ops::cuda
