#pragma once

#include "ops/core/declare.h"
#include "ops/core/function.h"

namespace lockstep::ops {

// The traits of operators whose one output is shaped like their first input.
struct Elementwise {
  static constexpr bool kInPlace = true;

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[0]}; }
};

// x -> y. NaN stays NaN, so that divergence reaches the loss.
struct Relu : Elementwise {
  static constexpr std::string_view kName = "relu";

  static void Differentiate(GradientBuilder& builder);
};

// dy, y -> dx
struct ReluGrad : Elementwise {
  static constexpr std::string_view kName = "relu_grad";
};

// x -> function(x)
struct Unary : Elementwise {
  static constexpr std::string_view kName = "unary";
  Function function;

  void Differentiate(GradientBuilder& builder) const;
};

// dy, x -> dx
struct UnaryGrad : Elementwise {
  static constexpr std::string_view kName = "unary_grad";
  Function function;
};

// a, b -> a + b. The types may differ, if there is no ReLU.
struct Add : Elementwise {
  static constexpr std::string_view kName = "add";
  bool relu = false;

  static void Differentiate(GradientBuilder& builder);
};

// x, shard info -> y
//
// Element i of the sample at batch position n is kept if number i of RandomStream(seed, stream,
// step, n) is at least threshold(). So there is no mask to store: the gradient is the same dropout.
struct Dropout : Elementwise {
  static constexpr std::string_view kName = "dropout";
  double probability = 0.5;
  uint32_t stream = 0;

  uint32_t threshold() const;
  // What kept elements are multiplied by.
  float scale() const;
  void Differentiate(GradientBuilder& builder) const;
};

// x, [factor] -> x times the factor, which is one float, in another type.
struct Cast {
  static constexpr std::string_view kName = "cast";
  DType dtype;

  absl::StatusOr<Types> Infer(TypesView inputs) const { return Types{{inputs[0].shape, dtype}}; }
  static bool IsView(const Signature& types) {
    return types.inputs.size() == 1 && !IsNarrow(types.inputs[0].dtype) &&
           !IsNarrow(types.outputs[0].dtype);
  }
  static void Differentiate(GradientBuilder& builder);
};

// x -> the same bytes under another shape. It has no kernel.
struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  static bool IsView(const Signature& /*types*/) { return true; }
  static void Differentiate(GradientBuilder& builder);
};

// x -> the same bytes, through which no gradient flows. It has no kernel.
struct StopGradient {
  static constexpr std::string_view kName = "stop_gradient";

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[0]}; }
  static bool IsView(const Signature& /*types*/) { return true; }
  static void Differentiate(GradientBuilder& /*builder*/) {}
};

}  // namespace lockstep::ops
