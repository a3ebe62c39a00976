#pragma once

#include <cmath>
#include <span>

#include "ops/optim/loss_scale.h"
#include "ops/optim/update_math.h"

// The arithmetic of clipping, on the host.

namespace lockstep::ops {

// For UpdateWeight and ClipFactor.
struct FloatOps {
  static float Splat(float a) { return a; }
  static float Add(float a, float b) { return a + b; }
  static float Sub(float a, float b) { return a - b; }
  static float Mul(float a, float b) { return a * b; }
  static float Div(float a, float b) { return a / b; }
  static float Sign(float a) { return a > 0 || a < 0 ? std::copysign(1.0F, a) : a; }
  static float Sqrt(float a) { return std::sqrt(a); }
};

// Of one block. The thread must be flushing denormals.
float SumOfSquares(std::span<const float> block);

// Of a sum in one part or two. It is for reports, and no weight depends on it.
double SquaredNorm(std::span<const float> first, std::span<const float> second = {});

// From the SumOfSquares of every block of a gradient. The thread must be flushing denormals.
float TotalOfSquares(std::span<const float> squares);

// For a rule that needs the norm. `scaler` counts only if the rule scales the loss.
GradientScaling GradientScalingFor(const UpdateRule& rule, std::span<const float> squares,
                                   LossScaler scaler);

}  // namespace lockstep::ops
