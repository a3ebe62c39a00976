#include "ops/norm.h"

#include <array>
#include <functional>

#include "ops/host_backend.h"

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

float GradientScale(float clip_norm, std::span<const float> squares) {
  const FlushDenormals flush;
  return ClipFactor<FloatOps>(clip_norm, Total(squares, std::identity()));
}

}  // namespace lockstep::ops
