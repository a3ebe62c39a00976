#pragma once

#include "ops/cuda/kernel.h"
#include "ops/defs/attention.h"

namespace lockstep::ops::cuda {

// Attention, or its gradient.
struct AttentionPass {
  Attention op;
  AttentionLayout n;
  bool backward;
};

// By cuDNN where FusesAttention says so. Otherwise the scores pass through memory, in fp32.
Built BuildAttention(const AttentionPass& pass, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
