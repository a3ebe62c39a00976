#pragma once

#include <memory>

#include "base/file.h"
#include "ops/cuda/loader.h"

namespace lockstep::ops::cuda {

// The emulator's GPUs are three of sm_90, one of sm_75 and one of sm_80.
inline constexpr int kOldEmulator = 3;
inline constexpr int kAmpereEmulator = 4;

inline absl::StatusOr<std::unique_ptr<Backend>> LoadForTest(bool emulator, const Options& options) {
  if (!emulator) return LoadBackend(options);
  const Path library =
      Path(Environment("TEST_SRCDIR")) / "lockstep/ops/cuda/emulator/libemulator.so";
#ifdef LOCKSTEP_HAS_EMULATOR
  // UNAVAILABLE would skip the test.
  if (!Exists(library)) return absl::NotFoundError("the emulator is not among the test's files");
#else
  if (!Exists(library))
    return absl::UnavailableError("the emulator is built only with the CUDA toolkit");
#endif
  return LoadBackend(options, library);
}

}  // namespace lockstep::ops::cuda
