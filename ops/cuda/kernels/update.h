#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/update_math.h"

namespace lockstep::ops::cuda {

cudaError_t StartUpdate(const UpdateRule& rule, const StateSegments& segments, DType sum,
                        Site& site);
cudaError_t StartSquareBlocks(int elements, Site& site);
cudaError_t StartClip(float norm, int blocks, Site& site);
cudaError_t StartUnscale(const UpdateRule& rule, int blocks, Site& site);

}  // namespace lockstep::ops::cuda
