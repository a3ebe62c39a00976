#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/core/dtype.h"

namespace lockstep::ops::cuda {

// One launch can run a kernel for this many branches.
inline constexpr int kMaxBranches = 8;

// One branch's Operands, in a form that kernels can take. Absent ones are null.
struct Pointers {
  const float* input[6];
  float* output[4];
  float* workspace;
  // If set, the first output is zeroed wherever this is not positive: a fused ReluGrad.
  const float* mask;
};

struct Branches {
  Pointers at[kMaxBranches];
};

// Where a kernel is launched. The grid's z axis counts branches, so a block does the same work
// however many there are.
struct LaunchContext {
  cudaStream_t stream = nullptr;
  int count = 0;
  Branches branches = {};
  // Whether the device can set a kernel up while the one before it still runs.
  bool can_overlap = false;
  // That is asked of it only between kernels of this folder.
  bool after_own_kernel = false;
};

// Divides numbers below 2^31 with a multiplication and a shift.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(static_cast<int>(divisor)) {
    while ((int64_t{1} << shift) < divisor) ++shift;
    multiplier = static_cast<uint32_t>((((int64_t{1} << shift) - divisor) << 32) / divisor + 1);
  }

  int value = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;
};

}  // namespace lockstep::ops::cuda
