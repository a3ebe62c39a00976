#pragma once

#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

struct Logits {
  int samples;
  int classes;
  float label_smoothing;
};

cudaError_t StartCrossEntropy(const Logits& logits, LaunchContext& context);
cudaError_t StartScore(const Logits& logits, LaunchContext& context);

}  // namespace lockstep::ops::cuda
