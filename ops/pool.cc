#include "ops/pool.h"

#include "ops/gradient.h"

namespace lockstep::ops {

absl::StatusOr<Types> MaxPool2d::Infer(TypesView inputs) const {
  if (2 * window.padding.height > window.kernel.height ||
      2 * window.padding.width > window.kernel.width) {
    return BadInput("padding may be at most half of kernel_size");
  }
  ASSIGN_OR_RETURN(TensorType y, Slide(window, inputs[0], inputs[0].shape.back()));
  return Types{y, {y.shape, DType::kI32}};
}

void MaxPool2d::Differentiate(GradientBuilder& builder) const {
  const MaxPool2dGrad op{window, ImageExtent(builder.type(builder.inputs()[0]))};
  builder.SetGradient(0, builder.Emit(op, {builder.output_gradient(), builder.outputs()[1]})[0]);
}

absl::StatusOr<Types> MaxPool2dGrad::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], input.height, input.width, inputs[0][3]}, inputs[0].dtype}};
}

absl::StatusOr<Types> GlobalAverage::Infer(TypesView inputs) {
  RETURN_IF_ERROR(Slide({}, inputs[0], 1).status());
  return Types{{{inputs[0][0], inputs[0][3]}, inputs[0].dtype}};
}

void GlobalAverage::Differentiate(GradientBuilder& builder) {
  const GlobalAverageGrad op{ImageExtent(builder.type(builder.inputs()[0]))};
  builder.SetGradient(0, builder.Emit(op, {builder.output_gradient()})[0]);
}

absl::StatusOr<Types> GlobalAverageGrad::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], input.height, input.width, inputs[0][1]}, inputs[0].dtype}};
}

}  // namespace lockstep::ops
