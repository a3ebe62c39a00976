#pragma once

#include <string_view>

#include "ops/core/declare.h"

namespace lockstep::ops {

// x, [scale, shift] -> y, saved
//
// Normalises along the last axis. `saved` is [rows, 2]: the mean and the inverse standard
// deviation.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  float epsilon = 1e-5F;
  // Otherwise the mean is taken to be 0, which is RMSNorm.
  bool centred = true;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  void Differentiate(GradientBuilder& builder) const;
};

// dy, x, saved, [scale] -> dx, [dscale, dshift]
struct LayerNormGrad {
  static constexpr std::string_view kName = "layer_norm_grad";
  static constexpr bool kInPlace = true;
  bool centred = true;

  static absl::StatusOr<Types> Infer(TypesView inputs);
};

}  // namespace lockstep::ops
