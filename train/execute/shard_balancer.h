#pragma once

#include "base/clock.h"
#include "sync/control_channel.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// Clocks differ, so what depends on time is settled between intervals of steps, where a
// generation's workers synchronise: the next interval's length, and the shard assignment.
class ShardBalancer {
 public:
  ShardBalancer(const Setup& setup, RankInfo rank_info);

  const RankInfo& rank_info() const { return rank_info_; }
  int64_t interval() const { return interval_; }
  // Of a full batch.
  std::vector<Range> shard_ranges() const { return rank_info_.ShardRanges(shards_); }

  void AfterInterval(int64_t steps, Duration duration);
  // Returns once every worker has called it, with whether the assignment has changed.
  absl::StatusOr<bool> Sync(sync::ControlChannel* channel, double own_shard_seconds,
                            const v1::StepTimes& own_times);
  // The workers' times at the latest Sync, in rank order.
  const std::vector<v1::StepTimes>& times() const { return times_; }

 private:
  const bool asynchronous_;
  // Its workers take turns, whatever their speeds.
  const bool chains_;
  const int64_t shards_;
  const double interval_seconds_;
  RankInfo rank_info_;
  int64_t interval_;
  std::vector<v1::StepTimes> times_;
};

}  // namespace lockstep::train
