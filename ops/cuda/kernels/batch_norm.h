#pragma once

#include "ops/core/function.h"
#include "ops/cuda/kernels/launch_context.h"
#include "ops/defs/batch_norm_math.h"

namespace lockstep::ops::cuda {

// How a tensor of [rows, channels] is cut into blocks: `groups` of channels by `parts` of the rows.
struct ChannelBlocks {
  static constexpr int kThreads = 512;

  ChannelBlocks(DType dtype, int rows, int channels);

  // For two sums of each channel of each part.
  int64_t workspace_bytes() const { return int64_t{parts} * channels * 2 * sizeof(float); }

  DType dtype;
  int rows;
  int channels;
  // A thread takes a column of this many channels.
  int width;
  int group_columns;
  int groups;
  // How many rows a block's threads cover at once.
  int pass_rows;
  int parts;
};

// With a residual, the activation is a ReLU.
cudaError_t StartBatchNorm(const ChannelBlocks& blocks, const StatisticsRule& rule,
                           Function activation, LaunchContext& context);
cudaError_t StartBatchNormEval(const ChannelBlocks& blocks, float epsilon, bool relu,
                               LaunchContext& context);
cudaError_t StartBatchNormGrad(const ChannelBlocks& blocks, Function activation,
                               LaunchContext& context);
cudaError_t StartBiasGrad(const ChannelBlocks& blocks, LaunchContext& context);

}  // namespace lockstep::ops::cuda
