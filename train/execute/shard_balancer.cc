#include "train/execute/shard_balancer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "job/recipe.h"

namespace lockstep::train {

ShardBalancer::ShardBalancer(const Setup& setup, RankInfo rank_info)
    : asynchronous_(job::IsAsynchronous(setup.spec)),
      chains_(setup.program.chains()),
      shards_(CeilDiv(setup.batch_schedule.Batch(0).size(), setup.batch_schedule.shard_size())),
      // Between intervals even asynchronous workers wait for the slowest.
      interval_seconds_(
          std::min(asynchronous_ ? 10. : 1., setup.spec.checkpoint().every_seconds() / 2)),
      rank_info_(std::move(rank_info)),
      interval_(asynchronous_ ? 8 * rank_info_.workers : 1) {}

void ShardBalancer::AfterInterval(int64_t steps, Duration duration) {
  const double fitting = static_cast<double>(steps) * interval_seconds_ / Seconds(duration);
  const double longest = std::min(1e9, 16 * static_cast<double>(interval_));
  interval_ = std::max(asynchronous_ ? 2 * rank_info_.workers : 1,
                       static_cast<int64_t>(std::min(fitting, longest)));
}

absl::StatusOr<bool> ShardBalancer::Sync(sync::ControlChannel* channel, double own_shard_seconds,
                                         const v1::StepTimes& own_times) {
  times_.assign(rank_info_.workers, own_times);
  if (channel == nullptr) return false;
  const std::array mine = {
      static_cast<double>(interval_), own_shard_seconds,   own_times.samples(),
      own_times.data_wait(),          own_times.compute(), own_times.communication()};
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   channel->Gather(mine, std::ssize(mine) * rank_info_.workers));
  interval_ = static_cast<int64_t>(all[0]);

  std::vector<double> seconds;
  for (v1::StepTimes& times : times_) {
    const double* theirs = &all[seconds.size() * mine.size()];
    seconds.push_back(theirs[1]);
    times.set_samples(theirs[2]);
    times.set_data_wait(theirs[3]);
    times.set_compute(theirs[4]);
    times.set_communication(theirs[5]);
  }
  if (asynchronous_ || chains_ || std::ranges::count(seconds, 0) > 0) return false;
  // Timings wobble, and a new assignment throws prefetched shards away.
  if (ops::TimeOf(ops::AssignShards(shards_, seconds), seconds) >
      0.85 * ops::TimeOf(shard_ranges(), seconds)) {
    return false;
  }
  rank_info_.shard_seconds = std::move(seconds);
  return true;
}

}  // namespace lockstep::train
