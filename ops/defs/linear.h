#pragma once

#include "ops/core/declare.h"

namespace lockstep::ops {

// x, weight, [bias] -> y. The weight is [output features, input features].
//
// With `fp8`, each factor is scaled as a whole and rounded to E4M3, or to E5M2 if it is dy. The
// weight may then have any type, and its gradient is kScaledE4M3. A bias is always fp32.
struct Linear {
  static constexpr std::string_view kName = "linear";
  bool relu = false;
  bool fp8 = false;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
  void Differentiate(GradientBuilder& builder) const;
};

// dy, weight -> dx
struct LinearInputGrad {
  static constexpr std::string_view kName = "linear_input_grad";
  bool fp8 = false;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
};

// dy, x -> dweight, [dbias]
struct LinearWeightGrad {
  static constexpr std::string_view kName = "linear_weight_grad";
  bool bias = false;
  bool fp8 = false;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  static int64_t Flops(TypesView inputs, TypesView outputs);
};

// dy -> dbias, in fp32: the sum over every axis but the last.
struct BiasGrad {
  static constexpr std::string_view kName = "bias_grad";

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{{{inputs[0].shape.back()}}}; }
};

// For a convolution or a linear layer: whether the weight-gradient operator also computes the
// bias's gradient. In a 16-bit type or with groups it does not, and this emits a BiasGrad instead.
bool FusesOrEmitsBiasGrad(GradientBuilder& builder, int64_t groups = 1);

}  // namespace lockstep::ops
