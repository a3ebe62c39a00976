#pragma once

#include "ops/declare.h"

namespace lockstep::ops {

// x -> y, argmax
//
// `argmax` is int32: row * kernel width + column, within the window, of the first largest value.
// A NaN counts as largest.
struct MaxPool2d {
  static constexpr std::string_view kName = "max_pool2d";
  Window window;
  bool relu = false;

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

// x -> [samples, channels], the mean of each image
struct GlobalAverage {
  static constexpr std::string_view kName = "global_average";

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static void Differentiate(GradientBuilder& builder);
};

// dy -> dx
struct GlobalAverageGrad {
  static constexpr std::string_view kName = "global_average_grad";
  Extent input;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
};

}  // namespace lockstep::ops
