#pragma once

#include "ops/declare.h"

namespace lockstep::ops {

// x, weight, [bias] -> y. The weight is [output features, input features].
struct Linear {
  static constexpr std::string_view kName = "linear";
  bool relu = false;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
  static void Differentiate(GradientBuilder& builder);
};

// dy, weight -> dx
struct LinearInputGrad {
  static constexpr std::string_view kName = "linear_input_grad";

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
};

// dy, x -> dweight, [dbias]
struct LinearWeightGrad {
  static constexpr std::string_view kName = "linear_weight_grad";
  bool bias = false;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  static int64_t Flops(TypesView inputs, TypesView outputs);
};

}  // namespace lockstep::ops
