#pragma once

#include <cmath>
#include <cstdint>

#include "base/math.h"
#include "ops/core/dtype.h"

namespace lockstep::ops {

enum class OptimizerKind : uint8_t {
  kSgd,
  kAdam,
  kAdamW,
  kRmsprop,
  kAdadelta,
  kAdagrad,
  kLion,
  kLamb,
  // Its update only advances the momentum, and writes what is to be orthogonalised in place of the
  // weight. The next one then takes the step, with the result as its gradient.
  kMuon,
  kMuonStep
};

// The types of the parameters that are packed, and of their moments.
struct Packing {
  DType weights = DType::kF32;
  DType moments[2] = {DType::kF32, DType::kF32};
};

// What stays the same throughout a job.
struct UpdateRule {
  OptimizerKind kind = OptimizerKind::kSgd;
  double weight_decay = 0;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  // Also RMSprop's alpha, and Adadelta's rho.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // 0 for no clipping.
  double clip_norm = 0;
  // How many steps without an overflow double the loss scale. 0 if the loss is not scaled.
  int64_t growth_interval = 0;
  Packing packing;
  // Asynchronous workers send new running statistics, where others send changes.
  bool replaces_statistics = false;
  // For RMSprop, which then has no momentum.
  bool centered = false;
  // For Adagrad.
  double lr_decay = 0;
  double initial_accumulator = 0;

  // Whether a step depends on its gradient's norm.
  LOCKSTEP_HOST_DEVICE constexpr bool needs_norm() const {
    return clip_norm != 0 || growth_interval != 0;
  }

  // How many numbers the optimizer keeps beside each weight.
  LOCKSTEP_HOST_DEVICE constexpr int moments() const {
    if (kind == OptimizerKind::kSgd) return momentum != 0 ? 1 : 0;
    if (kind == OptimizerKind::kMuonStep) return 0;
    if (kind == OptimizerKind::kRmsprop) return momentum != 0 || centered ? 2 : 1;
    return kind == OptimizerKind::kAdagrad || kind == OptimizerKind::kLion ? 1 : 2;
  }
};

// The numbers of one step. Kernels read them from device memory, as a float tensor.
struct UpdateScalars {
  float step_size;
  // AdamW and Lion multiply the weight by it. LAMB adds `decay * weight` to its direction, and the
  // others to the gradient.
  float decay;
  float keep_first;
  float take_first;
  float keep_second;
  float take_second;
  float second_correction;
  float epsilon;
  // Used only if the rule needs the norm.
  float gradient_scale = 1;
  // If not 0, the step changes nothing but the metrics.
  float skip = 0;
  // For LAMB, Adam's correction, which Adam has in its step size. For Muon, what undoes that.
  float first_correction = 1;
};

inline constexpr int64_t kUpdateScalarWords = sizeof(UpdateScalars) / 4;

// The scalars of the update that follows `step` earlier ones.
LOCKSTEP_HOST_DEVICE inline UpdateScalars ScalarsFor(const UpdateRule& rule, double learning_rate,
                                                     int64_t step) {
  const auto single = [](double value) { return static_cast<float>(value); };
  if (rule.kind == OptimizerKind::kSgd) {
    return {.step_size = single(learning_rate),
            .decay = single(rule.weight_decay),
            .keep_first = single(rule.momentum)};
  }
  // Muon leaves all but the hidden matrices to AdamW.
  const bool has_adamw = rule.kind == OptimizerKind::kAdamW || rule.kind >= OptimizerKind::kMuon;
  const bool decoupled = has_adamw || rule.kind == OptimizerKind::kLion;
  const double first_bias = 1 - Power(rule.beta1, step + 1);
  UpdateScalars scalars = {
      .step_size = single(learning_rate),
      .decay = single(decoupled ? 1 - learning_rate * rule.weight_decay : rule.weight_decay),
      .keep_first = single(rule.kind == OptimizerKind::kRmsprop ? rule.momentum : rule.beta1),
      .take_first = single(1 - rule.beta1),
      .keep_second = single(rule.beta2),
      .take_second = single(1 - rule.beta2),
      .second_correction = single(1 / sqrt(1 - Power(rule.beta2, step + 1))),
      .epsilon = single(rule.epsilon)};
  if (rule.kind == OptimizerKind::kAdam || has_adamw) {
    scalars.step_size = single(learning_rate / first_bias);
    if (rule.kind >= OptimizerKind::kMuon) scalars.first_correction = single(first_bias);
  } else if (rule.kind == OptimizerKind::kAdagrad) {
    scalars.step_size = single(learning_rate / (1 + static_cast<double>(step) * rule.lr_decay));
  } else if (rule.kind == OptimizerKind::kLamb) {
    scalars.first_correction = single(1 / first_bias);
  }
  return scalars;
}

// Advances the moments, and returns what the step size multiplies. `Ops` supplies correctly rounded
// arithmetic that flushes denormals, on floats or on vectors of them, so every back end gives the
// same bits. Unused moments are left alone.
template <class Ops, class T>
LOCKSTEP_HOST_DEVICE inline T DirectionOf(const UpdateRule& rule, const UpdateScalars& s,
                                          T gradient, T& weight, T& first, T& second) {
  using Kind = OptimizerKind;
  const auto times = [](float factor, T value) { return Ops::Mul(Ops::Splat(factor), value); };
  const auto padded = [&](T value) { return Ops::Add(value, Ops::Splat(s.epsilon)); };
  const auto average_square = [&](T average, T value) {
    return Ops::Add(times(s.keep_second, average), Ops::Mul(times(s.take_second, value), value));
  };
  if (rule.kind == Kind::kMuonStep) {
    weight = times(s.decay, weight);
    return times(s.first_correction, gradient);
  }
  if (rule.needs_norm()) gradient = times(s.gradient_scale, gradient);
  if (rule.kind == Kind::kMuon) {
    const T fresh = times(static_cast<float>(1 - rule.momentum), gradient);
    first = Ops::Add(times(static_cast<float>(rule.momentum), first), fresh);
    return Ops::Add(times(static_cast<float>(rule.momentum), first), fresh);
  }
  if (rule.kind == Kind::kAdamW || rule.kind == Kind::kLion) {
    weight = times(s.decay, weight);
  } else if (s.decay != 0 && rule.kind != Kind::kLamb) {
    gradient = Ops::Add(gradient, times(s.decay, weight));
  }
  switch (rule.kind) {
    case Kind::kSgd:
      if (rule.moments() == 0) return gradient;
      first = Ops::Add(times(s.keep_first, first), gradient);
      return rule.nesterov ? Ops::Add(gradient, times(s.keep_first, first)) : first;
    case Kind::kRmsprop: {
      T variance = first = average_square(first, gradient);
      if (rule.centered) {
        second = Ops::Add(times(s.keep_second, second), times(s.take_second, gradient));
        variance = Ops::Sub(variance, Ops::Mul(second, second));
      }
      const T direction = Ops::Div(gradient, padded(Ops::Sqrt(variance)));
      if (rule.momentum == 0) return direction;
      return second = Ops::Add(times(s.keep_first, second), direction);
    }
    case Kind::kAdadelta: {
      first = average_square(first, gradient);
      const T delta =
          Ops::Mul(Ops::Div(Ops::Sqrt(padded(second)), Ops::Sqrt(padded(first))), gradient);
      second = average_square(second, delta);
      return delta;
    }
    case Kind::kAdagrad: {
      first = Ops::Add(first, Ops::Mul(gradient, gradient));
      const T sum = Ops::Add(first, Ops::Splat(static_cast<float>(rule.initial_accumulator)));
      return Ops::Div(gradient, padded(Ops::Sqrt(sum)));
    }
    case Kind::kLion: {
      const T blend = Ops::Add(times(s.keep_first, first), times(s.take_first, gradient));
      first = Ops::Add(times(s.keep_second, first), times(s.take_second, gradient));
      return Ops::Sign(blend);
    }
    default: {
      first = Ops::Add(times(s.keep_first, first), times(s.take_first, gradient));
      second = average_square(second, gradient);
      const T direction = Ops::Div(first, padded(times(s.second_correction, Ops::Sqrt(second))));
      if (rule.kind != Kind::kLamb) return direction;
      return Ops::Add(times(s.first_correction, direction), times(s.decay, weight));
    }
  }
}

// Every optimizer's step, for one weight.
template <class Ops, class T>
LOCKSTEP_HOST_DEVICE inline void UpdateWeight(const UpdateRule& rule, const UpdateScalars& s,
                                              T gradient, T& weight, T& first, T& second) {
  const T direction = DirectionOf<Ops>(rule, s, gradient, weight, first, second);
  weight = rule.kind == OptimizerKind::kMuon
               ? direction
               : Ops::Sub(weight, Ops::Mul(Ops::Splat(s.step_size), direction));
}

// LAMB's scalars for one tensor, from the squared norms of its weights and of its direction. As in
// NVIDIA's and timm's, a tensor without weight decay keeps the plain step.
template <class Ops>
LOCKSTEP_HOST_DEVICE inline UpdateScalars WithTrustRatio(UpdateScalars s, float weights,
                                                         float direction) {
  if (s.decay != 0 && weights > 0 && direction > 0)
    s.step_size = Ops::Mul(s.step_size, Ops::Div(Ops::Sqrt(weights), Ops::Sqrt(direction)));
  return s;
}

// The new value of a running statistic or of a metric.
LOCKSTEP_HOST_DEVICE inline float UpdateOther(const UpdateRule& rule, const UpdateScalars& s,
                                              bool is_statistic, float sum, float value) {
  if (!is_statistic) return sum;
  if (s.skip != 0) return value;
  return rule.replaces_statistics ? sum : value + sum;
}

// A norm adds squares in blocks of this many, and then the blocks, so slices are cut between them.
inline constexpr int64_t kNormBlock = 1024;
// Both sums keep this many running totals, and term i goes to total i % kNormLanes. Then the upper
// half of the totals is added to the lower, until one is left.
inline constexpr int kNormLanes = 32;

// What clip_grad_norm_ multiplies a gradient by. A NaN stays one.
template <class Ops>
LOCKSTEP_HOST_DEVICE inline float ClipFactor(float clip_norm, float squares, float unscale = 1) {
  const float factor = Ops::Div(clip_norm, Ops::Add(Ops::Mul(Ops::Sqrt(squares), unscale), 1e-6F));
  return factor > 1 ? 1 : factor;
}

// The three parts of a model's flat state, or of a slice of it. A shard's contribution to a step
// has the same layout, and its sum over the shards acts on each part in that part's way.
struct StateSegments {
  // Weights. The sum is their gradient.
  int64_t parameters = 0;
  // Running statistics. The sum is added to them.
  int64_t statistics = 0;
  // Metrics of the step, such as its loss. The sum replaces them.
  int64_t metrics = 0;
  // How many of the last parameters are stored as the rule's Packing says.
  int64_t packed = 0;

  constexpr Range packed_range() const { return {parameters - packed, parameters}; }
  LOCKSTEP_HOST_DEVICE constexpr int64_t size() const { return parameters + statistics + metrics; }
  constexpr bool operator==(const StateSegments&) const = default;
};

}  // namespace lockstep::ops
