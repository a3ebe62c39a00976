#pragma once

#include "ops/core/declare.h"

namespace lockstep::ops {

// x, weight, [bias] -> y. The weight is [output channels, kernel height, kernel width, input
// channels of a group].
struct Conv2d {
  static constexpr std::string_view kName = "conv2d";
  Window window;
  bool relu = false;
  int64_t groups = 1;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// dy, weight -> dx. It is also the transposed convolution, so it has a gradient of its own.
struct Conv2dInputGrad {
  static constexpr std::string_view kName = "conv2d_input_grad";
  Window window;
  Extent input;
  // A hint that most of dy is zero. It changes no more than rounding.
  bool sparse = false;
  int64_t groups = 1;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// dy, x -> dweight, [dbias]
struct Conv2dWeightGrad {
  static constexpr std::string_view kName = "conv2d_weight_grad";
  Window window;
  bool bias = false;
  bool sparse = false;
  int64_t groups = 1;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
};

}  // namespace lockstep::ops
