#include "ops/defs/conv.h"

#include "ops/core/gradient.h"
#include "ops/defs/linear.h"

namespace lockstep::ops {

absl::StatusOr<Types> Conv2d::Infer(TypesView inputs) const {
  const TensorType& weight = inputs[1];
  ASSIGN_OR_RETURN(TensorType y, Slide(window, inputs[0], weight[0]));
  if (weight[0] % groups != 0) return BadInput("groups must divide out_channels");
  if (weight[3] * groups != inputs[0][3]) {
    return BadInput("in_channels is ", weight[3] * groups, ", but its input has ", inputs[0][3]);
  }
  return Types{y};
}

int64_t Conv2d::Flops(TypesView inputs, TypesView outputs) const {
  return 2 * outputs[0].elements() * window.kernel.area() * inputs[0][3] / groups;
}

void Conv2d::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  const Value dy = builder.output_gradient();
  if (builder.Wants(1) || builder.Wants(2)) {
    const Conv2dWeightGrad op{window, FusesOrEmitsBiasGrad(builder, groups), false, groups};
    const std::vector<Value> gradients = builder.Emit(op, {dy, inputs[0]});
    for (size_t i = 0; i < gradients.size(); ++i) builder.SetGradient(1 + i, gradients[i]);
  }
  if (builder.Wants(0)) {
    const Conv2dInputGrad op{window, ImageExtent(builder.type(inputs[0])), false, groups};
    builder.SetGradient(0, builder.Emit(op, {dy, inputs[1]})[0]);
  }
}

absl::StatusOr<Types> Conv2dInputGrad::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], input.height, input.width, inputs[1][3] * groups}, inputs[0].dtype}};
}

int64_t Conv2dInputGrad::Flops(TypesView inputs, TypesView outputs) const {
  return 2 * inputs[0].elements() * window.kernel.area() * outputs[0][3] / groups;
}

void Conv2dInputGrad::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  const Value dy = builder.output_gradient();
  builder.SetGradient(
      1, builder.Emit(Conv2dWeightGrad{.window = window, .groups = groups}, {inputs[0], dy})[0]);
  builder.SetGradient(0, builder.Emit(Conv2d{window, false, groups}, {dy, inputs[1]})[0]);
}

absl::StatusOr<Types> Conv2dWeightGrad::Infer(TypesView inputs) const {
  const int64_t channels = inputs[0][3];
  Types outputs = {{{channels, window.kernel.height, window.kernel.width, inputs[1][3] / groups},
                    inputs[0].dtype}};
  if (bias) outputs.push_back({{channels}});
  return outputs;
}

int64_t Conv2dWeightGrad::Flops(TypesView inputs, TypesView /*outputs*/) const {
  return 2 * inputs[0].elements() * window.kernel.area() * inputs[1][3] / groups;
}

}  // namespace lockstep::ops
