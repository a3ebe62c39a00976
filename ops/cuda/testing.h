#pragma once

#include <memory>

#include "base/file.h"
#include "ops/cuda/loader.h"

namespace lockstep::ops::cuda {

// The stand-in's GPUs are three of sm_90 and then one of sm_75.
inline constexpr int kOldStandIn = 3;

inline absl::StatusOr<std::unique_ptr<Backend>> LoadForTest(bool stand_in, const Options& options) {
  if (!stand_in) return LoadBackend(options);
  const Path library =
      Path(Environment("TEST_SRCDIR")) / "lockstep/ops/cuda/stand_in/libstand_in.so";
  if (!Exists(library))
    return absl::UnavailableError("the stand-in is built only with the CUDA toolkit");
  return LoadBackend(options, library);
}

}  // namespace lockstep::ops::cuda
