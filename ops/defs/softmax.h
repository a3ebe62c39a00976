#pragma once

#include <string_view>

#include "ops/defs/elementwise.h"

namespace lockstep::ops {

// x -> y, along the last axis
struct Softmax : Elementwise {
  static constexpr std::string_view kName = "softmax";

  static void Differentiate(GradientBuilder& builder);
};

// dy, y -> dx
struct SoftmaxGrad : Elementwise {
  static constexpr std::string_view kName = "softmax_grad";
};

}  // namespace lockstep::ops
