#pragma once

#include "ops/defs/broadcast.h"
#include "ops/defs/integer_math.h"

namespace lockstep::ops {

// a, b -> y, all int32, which broadcast as for Binary
struct IntegerBinary {
  static constexpr std::string_view kName = "integer_binary";
  IntegerArithmetic kind;

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Binary::Infer(inputs); }
  static void Differentiate(GradientBuilder& /*builder*/) {}
};

// x -> y: fp32 from int32, or int32 from fp32
struct Convert {
  static constexpr std::string_view kName = "convert";

  static absl::StatusOr<Types> Infer(TypesView inputs) {
    return Types{{inputs[0].shape, inputs[0].dtype == DType::kI32 ? DType::kF32 : DType::kI32}};
  }
  static void Differentiate(GradientBuilder& /*builder*/) {}
};

}  // namespace lockstep::ops
