#include "ops/defs/loss.h"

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

absl::StatusOr<Types> Score::Infer(TypesView inputs) { return Types{{{inputs[0][0], 2}}}; }

}  // namespace lockstep::ops
