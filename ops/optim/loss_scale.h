#pragma once

#include <cstdint>

#include "base/math.h"
#include "ops/optim/update_math.h"

// Dynamic loss scaling, with the rules of PyTorch's GradScaler.
namespace lockstep::ops {

// It follows the metrics in a model's state, and so travels wherever the weights do.
struct LossScaler {
  float scale = 0;
  // Since the scale last changed.
  float clean_steps = 0;
  float skipped_steps = 0;
};

inline constexpr int kLossScalerWords = sizeof(LossScaler) / 4;

// What a step multiplies its gradient by, or whether it is skipped because the gradient overflowed.
struct GradientScaling {
  float gradient_scale = 1;
  bool skip = false;
  LossScaler next;
};

// `squares` is the squared norm of the scaled gradient.
template <class Ops>
LOCKSTEP_HOST_DEVICE inline GradientScaling DynamicScaling(const UpdateRule& rule, float squares,
                                                           LossScaler now) {
  // The bounds keep the scale and its inverse normal numbers.
  if (Magnitude(squares) >= 0x7F80'0000) {
    return {1, true, {now.scale > 0x1p-60F ? now.scale / 2 : now.scale, 0, now.skipped_steps + 1}};
  }
  float factor = Ops::Div(1, now.scale);
  if (rule.clip_norm != 0) {
    factor = Ops::Mul(factor, ClipFactor<Ops>(static_cast<float>(rule.clip_norm), squares, factor));
  }
  if (++now.clean_steps >= static_cast<float>(rule.growth_interval)) {
    now = {now.scale < 0x1p60F ? now.scale * 2 : now.scale, 0, now.skipped_steps};
  }
  return {factor, false, now};
}

// All that the host knows of an update beforehand. It does not know which steps were skipped.
struct StepHyperparameters {
  double learning_rate;
  double weight_decay;
  int64_t earlier_steps;
};

inline constexpr int kStepHyperparameterWords = sizeof(StepHyperparameters) / 4;

// The Unscale operator, once its squares are added up.
template <class Ops>
LOCKSTEP_HOST_DEVICE inline void UnscaleAndUpdateScaler(UpdateRule rule, float squares,
                                                        const LossScaler& now,
                                                        const StepHyperparameters& hyperparameters,
                                                        UpdateScalars& scalars, LossScaler& next) {
  const GradientScaling scaling = DynamicScaling<Ops>(rule, squares, now);
  rule.weight_decay = hyperparameters.weight_decay;
  scalars = ScalarsFor(rule, hyperparameters.learning_rate,
                       hyperparameters.earlier_steps - static_cast<int64_t>(now.skipped_steps));
  scalars.gradient_scale = scaling.gradient_scale;
  scalars.skip = scaling.skip ? 1 : 0;
  next = scaling.next;
}

}  // namespace lockstep::ops
