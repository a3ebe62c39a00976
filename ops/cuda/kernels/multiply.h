#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/kernels/slot.h"

namespace lockstep::ops::cuda {

// Products of matrices that may lie within larger tensors. The result is not transposed.
struct BatchedProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrices left;
  Matrices right;
  Matrices result;
  int samples = 1;
  int heads = 1;
  float scale = 1;
  // To what the result holds.
  bool adds = false;
};

// Of fp32, without tensor cores.
cudaError_t StartMultiply(const BatchedProduct& product, LaunchContext& context);

}  // namespace lockstep::ops::cuda
