#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/core/dtype.h"
#include "ops/cuda/kernels/pointers.h"

namespace lockstep::ops::cuda {

// Where a kernel is launched. The grid's z axis counts branches, so a block does the same work
// however many there are.
struct LaunchContext {
  // Of the next kernel. It refers to this context.
  cudaLaunchConfig_t Configure(int64_t blocks_x, int64_t blocks_y, int threads,
                               int shared_bytes = 0) {
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const bool overlaps = can_overlap && after_custom_kernel;
    after_custom_kernel = true;
    return {.gridDim = dim3(blocks_x, blocks_y, count),
            .blockDim = dim3(threads),
            .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
            .stream = stream,
            .attrs = &overlap,
            .numAttrs = overlaps ? 1U : 0U};
  }

  cudaStream_t stream = nullptr;
  int count = 0;
  Branches branches = {};
  // Whether the device can set a kernel up while the one before it still runs.
  bool can_overlap = false;
  // That is asked of it only between our own kernels.
  bool after_custom_kernel = false;
  cudaLaunchAttribute overlap = {};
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
