#pragma once

#include <algorithm>

#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

// A factor of an FP8 product. Tensor cores want its terms side by side and each size a multiple of
// 16, so they read a copy.
struct Fp8Factor {
  static constexpr int kMaxParts = 256;
  // In the copy, after the largest magnitude of each part: the float that undoes the scale, and the
  // values.
  static constexpr int kInverseScaleOffset = 4 * kMaxParts;
  static constexpr int kValuesOffset = kInverseScaleOffset + 256;

  LOCKSTEP_HOST_DEVICE int padded_lines() const { return static_cast<int>(RoundUp(lines, 16)); }
  LOCKSTEP_HOST_DEVICE int padded_depth() const { return static_cast<int>(RoundUp(depth, 16)); }
  int64_t copy_bytes() const {
    return kValuesOffset + int64_t{padded_lines()} * padded_depth() * (native ? 1 : 2);
  }

  DType dtype;
  int lines;
  int depth;
  // Then it is stored as [depth, lines].
  bool transposed;
  // Then it is rounded to E5M2, and not to E4M3.
  bool is_gradient;
  // Without FP8 tensor cores the copy is fp16, which holds every FP8 value.
  bool native;
};

// factor -> copy
cudaError_t StartQuantise(const Fp8Factor& factor, LaunchContext& context);

struct Fp8Result {
  DType dtype;
  int rows;
  int columns;
  int padded_columns;
  bool relu;
};

// padded fp32 sums, the two floats that undo the scales, [bias] -> result
cudaError_t StartFp8Result(const Fp8Result& result, LaunchContext& context);

}  // namespace lockstep::ops::cuda
