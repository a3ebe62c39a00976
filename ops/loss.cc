#include "ops/loss.h"

namespace lockstep::ops {

absl::StatusOr<Types> CrossEntropy::Infer(TypesView inputs) { return Types{{{1}}, inputs[0]}; }

absl::StatusOr<Types> Score::Infer(TypesView inputs) { return Types{{{inputs[0][0], 2}}}; }

}  // namespace lockstep::ops
