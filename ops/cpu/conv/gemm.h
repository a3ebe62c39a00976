#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions as gemm.h's product with the matrix of their windows, which has a row for each
// output pixel. Only the block in hand is ever written out.

namespace lockstep::ops::cpu {

TiledKernel GemmForward(const Geometry& g, bool relu);
TiledKernel GemmInputGrad(const Geometry& g);
// Without the bias's.
TiledKernel GemmWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
