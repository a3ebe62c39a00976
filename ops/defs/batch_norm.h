#pragma once

#include "ops/core/declare.h"
#include "ops/core/function.h"

// All three normalise over every axis but the last.

namespace lockstep::ops {

// x, scale, shift, running mean, running variance, shard info, [residual]
//   -> y, saved, mean change, variance change
//
// Normalises by the shard's own statistics. `saved` is [2, channels]: the mean and the inverse
// standard deviation. The changes are this shard's share of the step's move of the running
// statistics, so they travel through the same sum as gradients. See batch_norm_math.h.
//
// The residual is added before the activation. Only graphs for a GPU have it, once they are
// complete.
struct BatchNorm {
  static constexpr std::string_view kName = "batch_norm";
  float epsilon = 1e-5F;
  float momentum = 0.1F;
  // Applied to y.
  Function activation;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  void Differentiate(GradientBuilder& builder) const;
};

// x, scale, shift, running mean, running variance -> y
//
// A frozen layer uses it in training too. Its gradient is of x alone.
struct BatchNormEval {
  static constexpr std::string_view kName = "batch_norm_eval";
  static constexpr bool kInPlace = true;
  float epsilon = 1e-5F;
  bool relu = false;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  void Differentiate(GradientBuilder& builder) const;
};

// dy, x, scale, saved, shift -> dx, dscale, dshift
//
// It computes again what went into the activation, so that need not be kept.
struct BatchNormGrad {
  static constexpr std::string_view kName = "batch_norm_grad";
  static constexpr bool kInPlace = true;
  Function activation;

  static absl::StatusOr<Types> Infer(TypesView inputs);
};

}  // namespace lockstep::ops
