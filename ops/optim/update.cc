#include "ops/optim/update.h"

#include <algorithm>

namespace lockstep::ops {

absl::StatusOr<Types> Update::Infer(TypesView /*inputs*/) const {
  Types outputs(1 + rule.moments(), {{segments.parameters}});
  outputs[0] = {{segments.size()}};
  if (segments.packed == 0) return outputs;
  outputs[0].dtype = rule.packing.weights;
  for (int i = 0; i < rule.moments(); ++i) outputs[1 + i].dtype = rule.packing.moments[i];
  return outputs;
}

absl::StatusOr<Types> SquareBlocks::Infer(TypesView inputs) const {
  return Types{{{CeilDiv(inputs[0].elements(), kNormBlock)}}};
}

absl::StatusOr<Types> Clip::Infer(TypesView /*inputs*/) const {
  return Types{{{kUpdateScalarWords}}};
}

StateSegments Slice(const StateSegments& whole, Range range) {
  const auto before = [&](int64_t boundary) {
    return std::clamp(boundary, range.begin, range.end) - range.begin;
  };
  const int64_t parameters = before(whole.parameters);
  const int64_t statistics = before(whole.parameters + whole.statistics) - parameters;
  return {parameters, statistics, range.size() - parameters - statistics,
          Overlap(range, whole.packed_range()).size()};
}

}  // namespace lockstep::ops
