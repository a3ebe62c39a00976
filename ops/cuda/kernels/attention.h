#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/dtype.h"

namespace lockstep::ops::cuda {

struct BatchedSizes {
  int batch;
  int rows;
  int columns;
  int depth;
};

cudaError_t StartMatMul(DType dtype, const BatchedSizes& n, bool left_transposed,
                        bool right_transposed, Site& site);

// The scores pass through the workspace, in fp32. The gradient needs room for two lots.
struct Heads {
  int64_t scores_bytes() const { return int64_t{4} * batch * heads * tokens * tokens; }

  DType dtype;
  int batch;
  int tokens;
  int heads;
  int width;
  // Of the bias, in samples.
  int period;
  float scale;
};

cudaError_t StartAttention(const Heads& n, Site& site);
cudaError_t StartAttentionGrad(const Heads& n, Site& site);

}  // namespace lockstep::ops::cuda
