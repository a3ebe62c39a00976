#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/window.h"

namespace lockstep::ops::cuda {

cudaError_t StartMaxPool(const Geometry& geometry, bool relu, Site& site);
cudaError_t StartMaxPoolGrad(const Geometry& geometry, Site& site);

// `elements` counts the output's.
cudaError_t StartGlobalAverage(int elements, int pixels, int channels, Site& site);
cudaError_t StartGlobalAverageGrad(int elements, int pixels, int channels, Site& site);

}  // namespace lockstep::ops::cuda
