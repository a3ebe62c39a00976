#pragma once

#include "ops/cpu/runtime/kernel.h"
#include "ops/defs/linear.h"

// For 1x1 convolutions, which are linear layers with a row for each pixel.

namespace lockstep::ops::cpu {

template <>
Built Build(const Linear& op, const Signature& types);
template <>
Built Build(const LinearInputGrad& op, const Signature& types);
template <>
Built Build(const LinearWeightGrad& op, const Signature& types);

}  // namespace lockstep::ops::cpu
