#pragma once

#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// For Attention or its gradient, on operands that have been widened from bf16. Its products round
// their factors to bf16, where there are enough keys for that to be quicker.
TiledKernel AttentionInPairs(const Op& op, const Signature& types, const PairEngine& engine);

}  // namespace lockstep::ops::cpu
