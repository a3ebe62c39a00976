#pragma once

#include <algorithm>

#include "ops/core/dtype.h"
#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

// The workspace has the logits of some rows, and then every row's loss.
struct LinearLoss {
  int rows_at_once() const { return std::min(rows, std::max(1, (1 << 26) / classes)); }
  int64_t logits() const { return int64_t{rows_at_once()} * classes; }
  int64_t workspace_bytes() const { return 4 * (logits() + rows); }

  DType dtype;
  int rows;
  int features;
  int classes;
};

cudaError_t StartLinearCrossEntropy(const LinearLoss& n, LaunchContext& context);

}  // namespace lockstep::ops::cuda
