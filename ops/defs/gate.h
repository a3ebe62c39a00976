#pragma once

#include "ops/core/declare.h"
#include "ops/core/function.h"

namespace lockstep::ops {

// gate, x -> function(gate) * x. The gradient computes the function again.
struct Gate {
  static constexpr std::string_view kName = "gate";
  Function function;

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[0]}; }
  void Differentiate(GradientBuilder& builder) const;
};

// dy, gate, x -> dgate, dx
struct GateGrad {
  static constexpr std::string_view kName = "gate_grad";
  static constexpr bool kInPlace = true;
  Function function;

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[0], inputs[0]}; }
};

}  // namespace lockstep::ops
