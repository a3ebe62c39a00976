#include "ops/loss.h"

#include "ops/sample_score.h"

namespace lockstep::ops {

absl::StatusOr<Types> CrossEntropy::Infer(TypesView inputs) {
  return Types{{{kStepFigures}}, inputs[0]};
}

absl::StatusOr<Types> Score::Infer(TypesView inputs) { return Types{{{inputs[0][0], 2}}}; }

}  // namespace lockstep::ops
