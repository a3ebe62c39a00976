#pragma once

#include <optional>

#include "ops/cpu/gemm/pair_gemm.h"

namespace lockstep::ops::cpu {

// For a linear layer, either of its gradients, or a MatMul, in bf16. Otherwise nothing.
std::optional<TiledKernel> ProductInPairs(const Op& op, const Signature& types,
                                          const PairEngine& engine);

// Completes a kernel whose B is its weight, input 1, which `reader` reads but for its address. It
// is run with the packed weight: a packer's if the weight is fp32, and otherwise its own.
using RunWithWeight = std::function<void(const Operands&, const Pair* weight, const Tiles&)>;
TiledKernel WithPackedWeight(const PairGemm& gemm, MatrixReader reader, int64_t scratch_floats,
                             RunWithWeight run);

}  // namespace lockstep::ops::cpu
