#pragma once

#include "ops/cpu/runtime/kernel.h"

// Backward convolutions that spend nothing on the zeros of dy. After 2x2 max-pooling at least three
// quarters of dy are zero. Input channels must be a multiple of 16.

namespace lockstep::ops::cpu {

TiledKernel SparseInputGrad(const Geometry& g);
TiledKernel SparseWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
