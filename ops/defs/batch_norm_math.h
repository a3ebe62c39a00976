#pragma once

#include <cmath>
#include <cstdint>

#include "base/math.h"
#include "ops/core/shard_info.h"

namespace lockstep::ops {

// What BatchNorm reports about one channel of one shard.
struct ChannelStatistics {
  float mean;
  float inv_std;
  float mean_change;
  float variance_change;
};

// Turns a channel's mean and biased variance into its ChannelStatistics, for every back end.
struct StatisticsRule {
  float epsilon;
  float momentum;
  int64_t samples;
  // How many values the shard has in each channel.
  int64_t values;

  LOCKSTEP_HOST_DEVICE ChannelStatistics operator()(double mean, double variance,
                                                    float running_mean, float running_variance,
                                                    const ShardInfo& shard) const {
    ChannelStatistics result = {static_cast<float>(mean),
                                static_cast<float>(1 / sqrt(variance + epsilon)), 0, 0};
    // One value has no unbiased variance. Such a shard is left out of the mean over shards.
    if (values == 1) return result;
    const uint32_t counted = values == samples ? shard.accompanied_samples : shard.batch_samples;
    const double pull = momentum * static_cast<double>(samples) / counted;
    const double unbiased =
        variance * static_cast<double>(values) / static_cast<double>(values - 1);
    result.mean_change = static_cast<float>(pull * (mean - running_mean));
    result.variance_change = static_cast<float>(pull * (unbiased - running_variance));
    return result;
  }
};

}  // namespace lockstep::ops
