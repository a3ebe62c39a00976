#pragma once

#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// Makes `wide`, a kernel for Widened(types), into one for `types`. Narrow operands pass through the
// workspace as fp32, so the result is the same on every processor that runs `wide` alike.
TiledKernel ThroughFloats(TiledKernel wide, const Op& op, const Signature& types);

// Gives a kernel that reads its weight as fp32 a packer that only rounds it to bf16.
TiledKernel WithRoundedWeight(TiledKernel kernel, int64_t count);

}  // namespace lockstep::ops::cpu
