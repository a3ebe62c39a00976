#pragma once

#include "ops/core/dtype.h"
#include "ops/cuda/kernels/launch_context.h"
#include "ops/defs/attention_math.h"

namespace lockstep::ops::cuda {

struct BatchedSizes {
  int batch;
  int rows;
  int columns;
  int depth;
};

cudaError_t StartMatMul(DType dtype, const BatchedSizes& n, bool left_transposed,
                        bool right_transposed, LaunchContext& context);

// The scores pass through the workspace, in fp32. The gradient needs room for two lots.
struct Heads {
  int64_t scores_bytes() const { return 4 * n.batch * n.heads * n.queries * n.keys; }

  DType dtype;
  AttentionLayout n;
};

cudaError_t StartAttention(const Heads& heads, LaunchContext& context);
cudaError_t StartAttentionGrad(const Heads& heads, LaunchContext& context);

}  // namespace lockstep::ops::cuda
