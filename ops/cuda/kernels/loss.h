#pragma once

#include <algorithm>

#include "ops/cuda/kernels/launch_context.h"
#include "ops/defs/sample_score.h"

namespace lockstep::ops::cuda {

struct Logits {
  // A warp takes a sample. The few of a small shard are not worth a second kernel.
  int blocks() const {
    return samples <= 64 && classes <= 128 ? 1 : std::min(1024, (samples + 31) / 32);
  }
  int64_t workspace_bytes() const { return blocks() > 1 ? blocks() * sizeof(StepAccuracy) : 0; }

  int samples;
  int classes;
  float label_smoothing;
};

cudaError_t StartCrossEntropy(const Logits& logits, LaunchContext& context);
cudaError_t StartScore(const Logits& logits, LaunchContext& context);

}  // namespace lockstep::ops::cuda
