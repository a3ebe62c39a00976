#include "ops/defs/layer_norm.h"

#include "ops/core/gradient.h"
#include "ops/core/op.h"

namespace lockstep::ops {

absl::StatusOr<Types> LayerNorm::Infer(TypesView inputs) {
  return Types{inputs[0], {{inputs[0].rows(), 2}}};
}

void LayerNorm::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value>& inputs = builder.inputs();
  std::vector<Value> operands = {builder.output_gradient(), inputs[0], builder.outputs()[1]};
  if (inputs.size() > 1) operands.push_back(inputs[1]);
  const std::vector<Value> gradients = builder.Emit(LayerNormGrad{centred}, operands);
  for (size_t i = 0; i < gradients.size(); ++i) builder.SetGradient(i, gradients[i]);
}

absl::StatusOr<Types> LayerNormGrad::Infer(TypesView inputs) {
  return inputs.size() > 3 ? Types{inputs[0], inputs[3], inputs[3]} : Types{inputs[0]};
}

}  // namespace lockstep::ops
