#pragma once

#include "ops/cpu/gemm/pair_gemm.h"
#include "ops/defs/loss.h"

namespace lockstep::ops::cpu {

// For a weight of any type, and other operands in fp32. The multiplier may round them.
TiledKernel LinearLossWith(const LinearCrossEntropy& op, const Signature& types,
                           const Multiplier& multiply);

}  // namespace lockstep::ops::cpu
