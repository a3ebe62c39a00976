#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/optim/update_math.h"

namespace lockstep::ops::cuda {

cudaError_t StartUpdate(const UpdateRule& rule, const StateSegments& segments, DType sum,
                        LaunchContext& context);
cudaError_t StartSquareBlocks(int elements, LaunchContext& context);
cudaError_t StartTrustSquares(const UpdateRule& rule, int elements, LaunchContext& context);
cudaError_t StartTrustRatio(int blocks, LaunchContext& context);
cudaError_t StartClip(float norm, int blocks, LaunchContext& context);
cudaError_t StartUnscale(const UpdateRule& rule, int blocks, LaunchContext& context);

}  // namespace lockstep::ops::cuda
