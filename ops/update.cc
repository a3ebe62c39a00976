#include "ops/update.h"

#include <algorithm>
#include <cmath>

namespace lockstep::ops {

absl::StatusOr<Types> Update::Infer(TypesView /*inputs*/) const {
  Types outputs(1 + rule.moments(), {{segments.parameters}});
  outputs[0] = {{segments.size()}};
  return outputs;
}

absl::StatusOr<Types> SquareBlocks::Infer(TypesView inputs) const {
  return Types{{{CeilDiv(inputs[0].elements(), kNormBlock)}}};
}

absl::StatusOr<Types> Clip::Infer(TypesView /*inputs*/) const {
  return Types{{{kUpdateScalarWords}}};
}

UpdateScalars ScalarsFor(const UpdateRule& rule, double learning_rate, int64_t step) {
  const auto single = [](double value) { return static_cast<float>(value); };
  if (rule.kind == OptimizerKind::kSgd) {
    return {.step_size = single(learning_rate),
            .decay = single(rule.weight_decay),
            .keep_first = single(rule.momentum)};
  }
  const bool decoupled = rule.kind == OptimizerKind::kAdamW;
  return {.step_size = single(learning_rate / (1 - Power(rule.beta1, step + 1))),
          .decay = single(decoupled ? 1 - learning_rate * rule.weight_decay : rule.weight_decay),
          .keep_first = single(rule.beta1),
          .take_first = single(1 - rule.beta1),
          .keep_second = single(rule.beta2),
          .take_second = single(1 - rule.beta2),
          .second_correction = single(1 / std::sqrt(1 - Power(rule.beta2, step + 1))),
          .epsilon = single(rule.epsilon)};
}

StateSegments Slice(const StateSegments& whole, Range range) {
  const auto before = [&](int64_t boundary) {
    return std::clamp(boundary, range.begin, range.end) - range.begin;
  };
  const int64_t parameters = before(whole.parameters);
  const int64_t statistics = before(whole.parameters + whole.statistics) - parameters;
  return {parameters, statistics, range.size() - parameters - statistics};
}

}  // namespace lockstep::ops
