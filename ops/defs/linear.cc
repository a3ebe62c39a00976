#include "ops/defs/linear.h"

#include "ops/core/gradient.h"

namespace lockstep::ops {

absl::StatusOr<Types> Linear::Infer(TypesView inputs) {
  const TensorType& x = inputs[0];
  const TensorType& weight = inputs[1];
  if (weight[1] != x[1]) {
    return BadInput("in_features is ", weight[1], ", but its input has ", x[1]);
  }
  return Types{{{x[0], weight[0]}, x.dtype}};
}

int64_t Linear::Flops(TypesView inputs, TypesView /*outputs*/) {
  return 2 * inputs[0][0] * inputs[1].elements();
}

bool FusesOrEmitsBiasGrad(GradientBuilder& builder, int64_t groups) {
  if (builder.inputs().size() < 3) return false;
  if (groups == 1 && !IsNarrow(builder.type(builder.output_gradient()).dtype)) return true;
  builder.SetGradient(2, builder.Emit(BiasGrad{}, {builder.output_gradient()})[0]);
  return false;
}

void Linear::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  const Value dy = builder.output_gradient();
  if (builder.Wants(1) || builder.Wants(2)) {
    const std::vector<Value> gradients =
        builder.Emit(LinearWeightGrad{FusesOrEmitsBiasGrad(builder), fp8}, {dy, inputs[0]});
    for (size_t i = 0; i < gradients.size(); ++i) builder.SetGradient(1 + i, gradients[i]);
  }
  if (builder.Wants(0))
    builder.SetGradient(0, builder.Emit(LinearInputGrad{fp8}, {dy, inputs[1]})[0]);
}

absl::StatusOr<Types> LinearInputGrad::Infer(TypesView inputs) {
  return Types{{{inputs[0][0], inputs[1][1]}, inputs[0].dtype}};
}

int64_t LinearInputGrad::Flops(TypesView inputs, TypesView outputs) {
  return Linear::Flops(inputs, outputs);
}

absl::StatusOr<Types> LinearWeightGrad::Infer(TypesView inputs) const {
  Types outputs = {{{inputs[0][1], inputs[1][1]}, fp8 ? DType::kScaledE4M3 : inputs[0].dtype}};
  if (bias) outputs.push_back({{inputs[0][1]}});
  return outputs;
}

int64_t LinearWeightGrad::Flops(TypesView inputs, TypesView outputs) {
  return 2 * inputs[0][0] * outputs[0].elements();
}

}  // namespace lockstep::ops
