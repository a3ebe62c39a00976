#pragma once

#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

struct LogitRows {
  int rows;
  int classes;
  // A multiple of four.
  int row_step;
  // Of the gradients.
  DType dtype;
};

// fp32 logits, labels, scale -> each row's loss, [the scaled gradients]. Those may overwrite the
// logits if they are fp32.
cudaError_t StartScoreRows(const LogitRows& sizes, LaunchContext& context);
// losses, scale -> their scaled sum
cudaError_t StartAddLosses(int rows, LaunchContext& context);

}  // namespace lockstep::ops::cuda
