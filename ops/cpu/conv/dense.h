#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions of any shape, as matrix products whose rows are read straight from the image.

namespace lockstep::ops::cpu {

TiledKernel DenseForward(const Geometry& g, bool relu);
TiledKernel DenseInputGrad(const Geometry& g);
TiledKernel DenseWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
