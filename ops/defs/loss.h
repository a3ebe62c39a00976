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

// logits, labels -> [samples, 2], which is a SampleScore for each sample.
struct Score {
  static constexpr std::string_view kName = "score";
  float label_smoothing = 0;

  static absl::StatusOr<Types> Infer(TypesView inputs);
};

}  // namespace lockstep::ops
