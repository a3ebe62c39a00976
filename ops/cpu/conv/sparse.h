#pragma once

#include "ops/cpu/runtime/kernel.h"

// Backward convolutions that spend nothing on the zeros of dy. After 2x2 max-pooling at least three
// quarters of dy are zero. Input channels must be a multiple of 16. `storage` is as in dense.h.

namespace lockstep::ops::cpu {

TiledKernel SparseInputGrad(const Geometry& g, DType storage);
TiledKernel SparseWeightGrad(const Geometry& g, DType storage);

}  // namespace lockstep::ops::cpu
