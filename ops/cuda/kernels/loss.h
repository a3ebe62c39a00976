#pragma once

#include "ops/cuda/kernels/site.h"

namespace lockstep::ops::cuda {

struct Logits {
  int samples;
  int classes;
  float label_smoothing;
};

cudaError_t StartCrossEntropy(const Logits& logits, Site& site);
cudaError_t StartScore(const Logits& logits, Site& site);

}  // namespace lockstep::ops::cuda
