#pragma once

#include "ops/core/dtype.h"
#include "ops/cuda/kernels/launch_context.h"

// Reductions, and the normalisations of rows that are built on them.
namespace lockstep::ops::cuda {

// How [outer, terms, inner] is cut into blocks: `columns` of the inner axis by `parts` of the
// terms.
struct Reduction {
  Reduction(DType dtype, int outer, int terms, int inner);

  int64_t workspace_bytes() const { return parts > 1 ? int64_t{4} * outer * parts * inner : 0; }

  DType dtype;
  int outer;
  int terms;
  int inner;
  int columns;
  int parts;
};

cudaError_t StartReduce(const Reduction& reduction, float scale, bool largest,
                        LaunchContext& context);

// A warp takes a row.
struct Rows {
  DType dtype;
  int count;
  int width;
};

cudaError_t StartLayerNorm(const Rows& rows, float epsilon, bool centred, LaunchContext& context);

// `columns` sums over the rows, if there is a scale.
cudaError_t StartLayerNormGrad(const Rows& rows, const Reduction& columns, bool centred,
                               LaunchContext& context);

cudaError_t StartSoftmax(const Rows& rows, LaunchContext& context);
cudaError_t StartSoftmaxGrad(const Rows& rows, LaunchContext& context);

}  // namespace lockstep::ops::cuda
