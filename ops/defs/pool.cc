#include "ops/defs/pool.h"

#include "ops/core/gradient.h"

namespace lockstep::ops {

absl::StatusOr<Types> MaxPool2d::Infer(TypesView inputs) const {
  TensorType longer = inputs[0];
  longer.shape[1] += overhang.height;
  longer.shape[2] += overhang.width;
  ASSIGN_OR_RETURN(TensorType y, Slide(window, longer, longer[3]));
  return Types{y, {y.shape, DType::kI32}};
}

void MaxPool2d::Differentiate(GradientBuilder& builder) const {
  const MaxPool2dGrad op{window, ImageExtent(builder.type(builder.inputs()[0]))};
  builder.SetGradient(0, builder.Emit(op, {builder.output_gradient(), builder.outputs()[1]})[0]);
}

absl::StatusOr<Types> MaxPool2dGrad::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], input.height, input.width, inputs[0][3]}, inputs[0].dtype}};
}

}  // namespace lockstep::ops
