#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions of any shape, as matrix products whose rows are read straight from the image.
// `storage` is the type of the activations, and the weight is fp32.

namespace lockstep::ops::cpu {

TiledKernel DenseForward(const Geometry& g, bool relu, DType storage);
TiledKernel DenseInputGrad(const Geometry& g, DType storage);
TiledKernel DenseWeightGrad(const Geometry& g, DType storage);

}  // namespace lockstep::ops::cpu
