#pragma once

#include "ops/cpu/gemm/pair_gemm.h"
#include "ops/defs/loss.h"

namespace lockstep::ops::cpu {

// For operands in fp32, which the multiplier may round.
TiledKernel LinearLossWith(const LinearCrossEntropy& op, const Signature& types,
                           const Multiplier& multiply);

}  // namespace lockstep::ops::cpu
