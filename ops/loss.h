#pragma once

#include "ops/declare.h"

namespace lockstep::ops {

// logits, labels, shard info -> loss, dlogits
//
// Both are divided by the batch's samples, so that the sum over shards is the batch's mean.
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
