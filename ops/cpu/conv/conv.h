#pragma once

#include <optional>

#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// For a convolution or either of its gradients: a kernel that reads and writes bf16 itself. Nothing
// for other operators, and where it is best to widen the operands for an fp32 kernel.
std::optional<TiledKernel> ConvolutionInBf16(const Op& op, const Signature& types,
                                             const PairEngine& engine);

}  // namespace lockstep::ops::cpu
