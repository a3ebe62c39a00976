#include "ops/defs/batch_norm.h"

#include "ops/core/gradient.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::ops {

absl::StatusOr<Types> BatchNorm::Infer(TypesView inputs) {
  RETURN_IF_ERROR(BatchNormEval::Infer(inputs).status());
  const TensorType& scale = inputs[1];
  return Types{inputs[0], {{2, scale[0]}}, scale, scale};
}

void BatchNorm::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  const std::vector<Value> gradients = builder.Emit(
      BatchNormGrad{activation},
      {builder.output_gradient(), inputs[0], inputs[1], builder.outputs()[1], inputs[2]});
  for (size_t i = 0; i < gradients.size(); ++i) builder.SetGradient(i, gradients[i]);
}

absl::StatusOr<Types> BatchNormEval::Infer(TypesView inputs) {
  const int64_t channels = inputs[0].shape.back();
  if (inputs[1][0] != channels) {
    return BadInput("num_features is ", inputs[1][0], ", but its input has ", channels);
  }
  return Types{inputs[0]};
}

void BatchNormEval::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  const Value zeros = builder.Emit(Constant::Filled(builder.type(inputs[1]).shape, 0), {})[0];
  builder.SetGradient(0, builder.Emit(BatchNormEval{epsilon}, {builder.output_gradient(), inputs[1],
                                                               zeros, zeros, inputs[4]})[0]);
}

absl::StatusOr<Types> BatchNormGrad::Infer(TypesView inputs) {
  return Types{inputs[0], inputs[2], inputs[2]};
}

}  // namespace lockstep::ops
