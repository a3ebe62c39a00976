#pragma once

#include <cstdint>

#include "base/math.h"

namespace lockstep::ops {

enum class OptimizerKind : uint8_t { kSgd, kAdam, kAdamW };

// What stays the same throughout a job.
struct UpdateRule {
  OptimizerKind kind = OptimizerKind::kSgd;
  double weight_decay = 0;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // 0 for no clipping.
  double clip_norm = 0;

  // How many numbers the optimizer keeps beside each weight.
  LOCKSTEP_HOST_DEVICE constexpr int moments() const {
    if (kind != OptimizerKind::kSgd) return 2;
    return momentum != 0 ? 1 : 0;
  }
};

// The numbers of one step. Kernels read them from device memory, as a float tensor.
struct UpdateScalars {
  float step_size;
  // SGD and Adam add `decay * weight` to the gradient; AdamW multiplies the weight by `decay`.
  float decay;
  float keep_first;
  float take_first;
  float keep_second;
  float take_second;
  float second_correction;
  float epsilon;
  // Used only with clipping.
  float gradient_scale = 1;
};

inline constexpr int64_t kUpdateScalarWords = sizeof(UpdateScalars) / 4;

// The only optimizer. `Ops` supplies correctly rounded arithmetic that flushes denormals, on floats
// or on vectors of them, so every back end gives the same bits. Unused moments are left alone.
template <class Ops, class T>
LOCKSTEP_HOST_DEVICE inline void UpdateWeight(const UpdateRule& rule, const UpdateScalars& s,
                                              T gradient, T& weight, T& first, T& second) {
  const auto times = [](float factor, T value) { return Ops::Mul(Ops::Splat(factor), value); };
  if (rule.clip_norm != 0) gradient = times(s.gradient_scale, gradient);
  if (rule.kind == OptimizerKind::kAdamW) {
    weight = times(s.decay, weight);
  } else if (s.decay != 0) {
    gradient = Ops::Add(gradient, times(s.decay, weight));
  }
  T direction = gradient;
  if (rule.kind != OptimizerKind::kSgd) {
    first = Ops::Add(times(s.keep_first, first), times(s.take_first, gradient));
    second =
        Ops::Add(times(s.keep_second, second), Ops::Mul(times(s.take_second, gradient), gradient));
    const T spread = times(s.second_correction, Ops::Sqrt(second));
    direction = Ops::Div(first, Ops::Add(spread, Ops::Splat(s.epsilon)));
  } else if (rule.moments() == 1) {
    first = Ops::Add(times(s.keep_first, first), gradient);
    direction = rule.nesterov ? Ops::Add(gradient, times(s.keep_first, first)) : first;
  }
  weight = Ops::Sub(weight, times(s.step_size, direction));
}

// A norm adds squares in blocks of this many, and then the blocks, so slices are cut between them.
inline constexpr int64_t kNormBlock = 1024;
// Either sum has this many running totals, each of which takes every so-manyth term. Then the upper
// half of the totals is added to the lower, until one is left.
inline constexpr int kNormLanes = 32;

// What clip_grad_norm_ multiplies a gradient by. A NaN stays one.
template <class Ops>
LOCKSTEP_HOST_DEVICE inline float ClipFactor(float clip_norm, float squares) {
  const float factor = Ops::Div(clip_norm, Ops::Add(Ops::Sqrt(squares), 1e-6F));
  return factor > 1 ? 1 : factor;
}

// The three parts of a model's flat state, or of a slice of it. A shard's contribution to a step
// has the same layout, and its sum over the shards acts on each part in that part's way.
struct StateSegments {
  // Weights. The sum is their gradient.
  int64_t parameters = 0;
  // Running statistics. The sum is added to them.
  int64_t statistics = 0;
  // Figures about the step, such as its loss. The sum replaces them.
  int64_t figures = 0;

  LOCKSTEP_HOST_DEVICE constexpr int64_t size() const { return parameters + statistics + figures; }
  constexpr bool operator==(const StateSegments&) const = default;
};

}  // namespace lockstep::ops
