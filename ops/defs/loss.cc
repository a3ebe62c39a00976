#include "ops/defs/loss.h"

#include "ops/core/gradient.h"
#include "ops/core/op.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/sample_score.h"

namespace lockstep::ops {

absl::StatusOr<Types> CrossEntropy::Infer(TypesView inputs) {
  return Types{{{kStepAccuracyWords}}, inputs[0]};
}

absl::StatusOr<Types> LinearCrossEntropy::Infer(TypesView inputs) const {
  Types outputs = {{{1}}, inputs[0], inputs[1]};
  outputs.resize(1 + gradients);
  return outputs;
}

int64_t LinearCrossEntropy::Flops(TypesView inputs, TypesView /*outputs*/) const {
  return 2 * inputs[0][0] * inputs[1].elements() * (1 + gradients);
}

// The forward pass has the gradients already, but for this factor.
void LinearCrossEntropy::Differentiate(GradientBuilder& builder) const {
  const Value factor = builder.Emit(Reshape{{1, 1}}, {builder.output_gradient()})[0];
  for (int input = 0; input < gradients; ++input) {
    const Value found = builder.outputs()[1 + input];
    const DType dtype = builder.type(found).dtype;
    const Value wide = IsNarrow(dtype) ? builder.Emit(Cast{DType::kF32}, {found})[0] : found;
    const Value scaled = builder.Emit(Binary{Arithmetic::kMultiply}, {wide, factor})[0];
    builder.SetGradient(input, IsNarrow(dtype) ? builder.Emit(Cast{dtype}, {scaled})[0] : scaled);
  }
}

absl::StatusOr<Types> Score::Infer(TypesView inputs) { return Types{{{inputs[0][0], 2}}}; }

}  // namespace lockstep::ops
