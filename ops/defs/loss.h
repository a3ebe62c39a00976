#pragma once

#include "ops/core/declare.h"

namespace lockstep::ops {

// logits, labels, shard info, [targets] -> metrics, dlogits
//
// The metrics are a StepAccuracy. Both outputs are divided by the batch's samples, so that the sum
// over shards is the batch's mean. `targets` has a weight for each logit, and then takes the place
// of the labels and their smoothing in the loss.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  float label_smoothing = 0;

  static absl::StatusOr<Types> Infer(TypesView inputs);
};

// x, weight, labels, scale -> loss, [dx], [dweight]
//
// The sum over x's rows of the cross-entropy of weight x row, times the scale, and that sum's
// gradients. A row whose label is no class is left out. The logits never exist all at once. x may
// be bf16, and the weight is [classes, features] in fp32.
struct LinearCrossEntropy {
  static constexpr std::string_view kName = "linear_cross_entropy";
  // 0 for the loss alone, 1 for dx too, and 2 for dweight as well.
  int gradients = 0;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// logits, labels -> [samples, 2], which is a SampleScore for each sample.
struct Score {
  static constexpr std::string_view kName = "score";
  float label_smoothing = 0;

  static absl::StatusOr<Types> Infer(TypesView inputs);
};

}  // namespace lockstep::ops
