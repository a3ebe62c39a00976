#pragma once

#include "ops/core/window.h"
#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/kernel.h"

// Convolutions in bf16, as pair_gemm.h's product with the matrix of their windows. Each group is a
// matrix of the batch. The type is the weight's, or its gradient's.

namespace lockstep::ops::cpu {

TiledKernel PairForward(const Geometry& g, bool relu, DType weight, const PairEngine& engine);
TiledKernel PairInputGrad(const Geometry& g, DType weight, const PairEngine& engine);
TiledKernel PairWeightGrad(const Geometry& g, DType weight, const PairEngine& engine);

}  // namespace lockstep::ops::cpu
