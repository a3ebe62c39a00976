#pragma once

#include "ops/core/window.h"
#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

cudaError_t StartMaxPool(DType dtype, const Geometry& geometry, bool relu, LaunchContext& context);
cudaError_t StartMaxPoolGrad(DType dtype, const Geometry& geometry, LaunchContext& context);

}  // namespace lockstep::ops::cuda
