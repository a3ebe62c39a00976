#pragma once

#include "ops/core/declare.h"

namespace lockstep::ops {

// x -> y, argmax
//
// `argmax` is int32: row * kernel width + column, within the window, of the first largest value.
// A NaN counts as largest.
struct MaxPool2d {
  static constexpr std::string_view kName = "max_pool2d";
  Window window;
  bool relu = false;
  // More padding, or less, below and to the right. Every window must still meet the image.
  Extent overhang{0, 0};

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// dy, argmax -> dx
struct MaxPool2dGrad {
  static constexpr std::string_view kName = "max_pool2d_grad";
  Window window;
  Extent input;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
};

}  // namespace lockstep::ops
