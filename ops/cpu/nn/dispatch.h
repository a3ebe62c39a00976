#pragma once

#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// The whole kernel, of an operator that is only known at run time.
Built BuildAny(const Op& op, const Signature& types,
               const PairEngine& engine = PairEngine::Portable());

}  // namespace lockstep::ops::cpu
