#include "ops/optim/update.h"

#include <array>

#include "ops/optim/norm.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

template <class Term>
float InLanes(Range range, const Term& term) {
  std::array<float, kNormLanes> totals{};
  for (int64_t i = range.begin; i < range.end; ++i) totals[i % kNormLanes] += term(i);
  for (int half = kNormLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) totals[i] += totals[i + half];
  }
  return totals[0];
}

}  // namespace

template <>
void Run(const SquareBlocks& /*op*/, const Signature& types, const Operands& at) {
  for (int64_t block = 0; block < types.outputs[0].elements(); ++block) {
    at.output(0)[block] = InLanes(Piece(types.inputs[0].elements(), kNormBlock, block),
                                  [&](int64_t i) { return at.input(0)[i] * at.input(0)[i]; });
  }
}

template <>
void Run(const Clip& op, const Signature& types, const Operands& at) {
  const float squares =
      InLanes({0, types.inputs[0].elements()}, [&](int64_t i) { return at.input(0)[i]; });
  at.output<UpdateScalars>(0)->gradient_scale = ClipFactor<FloatOps>(op.norm, squares);
}

template <>
void Run(const Unscale& op, const Signature& types, const Operands& at) {
  const float squares =
      InLanes({0, types.inputs[0].elements()}, [&](int64_t i) { return at.input(0)[i]; });
  UnscaleAndUpdateScaler<FloatOps>(op.rule, squares, *at.input<LossScaler>(1),
                                   *at.input<StepHyperparameters>(2), *at.output<UpdateScalars>(0),
                                   *at.output<LossScaler>(1));
}

template <>
void Run(const TrustSquares& op, const Signature& types, const Operands& at) {
  const int64_t blocks = types.outputs[0][1];
  for (int64_t block = 0; block < blocks; ++block) {
    const Range own = Piece(types.inputs[1].elements(), kNormBlock, block);
    at.output(0)[block] = InLanes(own, [&](int64_t i) { return at.input(1)[i] * at.input(1)[i]; });
    at.output(0)[blocks + block] = InLanes(own, [&](int64_t i) {
      std::array state = {at.input(1)[i], at.input(2)[i], at.input(3)[i]};
      const float sum = at.input(5) == nullptr ? at.input(4)[i] : at.input(4)[i] + at.input(5)[i];
      const float direction = DirectionOf<FloatOps>(op.rule, *at.input<UpdateScalars>(0), sum,
                                                    state[0], state[1], state[2]);
      return direction * direction;
    });
  }
}

template <>
void Run(const TrustRatio& /*op*/, const Signature& types, const Operands& at) {
  const int64_t blocks = types.inputs[0][1];
  const auto total = [&](int64_t row) {
    return InLanes({0, blocks}, [&](int64_t i) { return at.input(0)[row * blocks + i]; });
  };
  *at.output<UpdateScalars>(0) =
      WithTrustRatio<FloatOps>(*at.input<UpdateScalars>(1), total(0), total(1));
}

template <>
void Run(const Update& op, const Signature& /*types*/, const Operands& at) {
  const StateSegments& segments = op.segments;
  const UpdateScalars& scalars = *at.input<UpdateScalars>(0);
  float* state = at.output(0);
  for (int64_t i = 0; i < segments.size(); ++i) {
    const float sum = at.input(2) == nullptr ? at.input(1)[i] : at.input(1)[i] + at.input(2)[i];
    if (i >= segments.parameters) {
      const bool is_statistic = i < segments.parameters + segments.statistics;
      state[i] = UpdateOther(op.rule, scalars, is_statistic, sum, state[i]);
    } else if (scalars.skip == 0) {
      float unused = 0;
      UpdateWeight<FloatOps>(op.rule, scalars, sum, state[i],
                             op.rule.moments() >= 1 ? at.output(1)[i] : unused,
                             op.rule.moments() >= 2 ? at.output(2)[i] : unused);
    }
  }
}

}  // namespace lockstep::ops::reference
