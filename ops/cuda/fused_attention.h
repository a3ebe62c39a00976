#pragma once

#include "ops/cuda/attention.h"
#include "ops/cuda/kernels/slot.h"

namespace lockstep::ops::cuda {

Matrices HeadsOf(const AttentionLayout::Part& part, Slot::Where where, DType dtype);

// Whether cuDNN has it in 16 bits, with a gradient that repeats to the bit. With dropout, both
// passes get the same answer.
bool FusesAttention(const AttentionPass& pass, int capability);

Built BuildFusedAttention(const AttentionPass& pass, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
