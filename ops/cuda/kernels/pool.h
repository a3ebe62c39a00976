#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/window.h"

namespace lockstep::ops::cuda {

cudaError_t StartMaxPool(DType dtype, const Geometry& geometry, bool relu, Site& site);
cudaError_t StartMaxPoolGrad(DType dtype, const Geometry& geometry, Site& site);

}  // namespace lockstep::ops::cuda
