#include "ops/defs/loss.h"

#include "ops/defs/sample_score.h"

namespace lockstep::ops {

absl::StatusOr<Types> CrossEntropy::Infer(TypesView inputs) {
  return Types{{{kStepAccuracyWords}}, inputs[0]};
}

absl::StatusOr<Types> Score::Infer(TypesView inputs) { return Types{{{inputs[0][0], 2}}}; }

}  // namespace lockstep::ops
