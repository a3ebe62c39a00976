#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions as a GEMM with the matrix of their windows (im2col), which has a row for each output
// pixel. That matrix is only ever built one block at a time.

namespace lockstep::ops::cpu {

TiledKernel GemmForward(const Geometry& g, bool relu);
TiledKernel GemmInputGrad(const Geometry& g);
// Does not compute the bias's gradient.
TiledKernel GemmWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
