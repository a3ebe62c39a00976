#pragma once

#include "ops/batch_norm_math.h"
#include "ops/cuda/kernels/site.h"
#include "ops/function.h"

namespace lockstep::ops::cuda {

// How a tensor of [rows, channels] is cut into blocks: `groups` of channels by `parts` of the rows.
struct ChannelBlocks {
  static constexpr int kThreads = 512;

  ChannelBlocks(DType dtype, int rows, int channels);

  // For two sums of each channel of each part.
  int64_t workspace_bytes() const { return int64_t{parts} * channels * 2 * sizeof(double); }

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

cudaError_t StartBatchNorm(const ChannelBlocks& blocks, const StatisticsRule& rule,
                           Function activation, Site& site);
cudaError_t StartBatchNormEval(const ChannelBlocks& blocks, float epsilon, bool relu, Site& site);
cudaError_t StartBatchNormGrad(const ChannelBlocks& blocks, Function activation, Site& site);
cudaError_t StartBiasGrad(const ChannelBlocks& blocks, Site& site);

}  // namespace lockstep::ops::cuda
