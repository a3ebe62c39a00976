#include "ops/optim/norm.h"

#include <array>
#include <functional>

#include "ops/core/host_backend.h"

namespace lockstep::ops {
namespace {

template <class Term>
float Total(std::span<const float> values, Term term) {
  std::array<float, kNormLanes> lanes{};
  for (; values.size() >= kNormLanes; values = values.subspan(kNormLanes)) {
    for (int i = 0; i < kNormLanes; ++i) lanes[i] += term(values[i]);
  }
  for (size_t i = 0; i < values.size(); ++i) lanes[i] += term(values[i]);
  for (int width = kNormLanes; width > 1; width /= 2) {
    for (int i = 0; i < width / 2; ++i) lanes[i] += lanes[width / 2 + i];
  }
  return lanes[0];
}

}  // namespace

float SumOfSquares(std::span<const float> block) {
  return Total(block, [](float value) { return value * value; });
}

double SquaredNorm(std::span<const float> first, std::span<const float> second) {
  double sum = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const double value = second.empty() ? first[i] : first[i] + second[i];
    sum += value * value;
  }
  return sum;
}

float TotalOfSquares(std::span<const float> squares) { return Total(squares, std::identity()); }

GradientScaling GradientScalingFor(const UpdateRule& rule, std::span<const float> squares,
                                   LossScaler scaler) {
  const FlushDenormals flush;
  const float total = TotalOfSquares(squares);
  if (rule.growth_interval != 0) return DynamicScaling<FloatOps>(rule, total, scaler);
  return {ClipFactor<FloatOps>(static_cast<float>(rule.clip_norm), total)};
}

}  // namespace lockstep::ops
