#pragma once

#include "ops/defs/elementwise.h"

namespace lockstep::ops {

// x, cos_sin -> y
//
// x is [tokens, heads, width]. Element i of each head is rotated with element i + width / 2.
// `cos_sin` is [tokens, width] in fp32: a token's cosines, and then its sines.
struct Rotary : Elementwise {
  static constexpr std::string_view kName = "rotary";
  bool backwards = false;

  void Differentiate(GradientBuilder& builder) const;
};

}  // namespace lockstep::ops
