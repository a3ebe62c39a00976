#include "train/pacer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "job/recipe.h"

namespace lockstep::train {

Pacer::Pacer(const Setup& setup, Seat seat)
    : asynchronous_(job::IsAsynchronous(setup.spec)),
      shards_(CeilDiv(setup.timetable.Batch(0).size(), setup.timetable.shard_size())),
      // Between stretches even asynchronous workers wait for the slowest.
      stretch_seconds_(
          std::min(asynchronous_ ? 10. : 1., setup.spec.checkpoint().every_seconds() / 2)),
      seat_(std::move(seat)),
      stretch_(asynchronous_ ? 8 * seat_.workers : 1) {}

void Pacer::AfterStretch(int64_t steps, Duration duration) {
  const double fitting = static_cast<double>(steps) * stretch_seconds_ / Seconds(duration);
  const double longest = std::min(1e9, 16 * static_cast<double>(stretch_));
  stretch_ = std::max(asynchronous_ ? 2 * seat_.workers : 1,
                      static_cast<int64_t>(std::min(fitting, longest)));
}

absl::StatusOr<bool> Pacer::Confer(sync::Exchange* exchange, double own_shard_seconds,
                                   const v1::StepTimes& own_times) {
  times_.assign(seat_.workers, own_times);
  if (exchange == nullptr) return false;
  const std::array mine = {static_cast<double>(stretch_), own_shard_seconds,
                           own_times.samples(),           own_times.data_wait(),
                           own_times.compute(),           own_times.communication()};
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   exchange->Gather(mine, std::ssize(mine) * seat_.workers));
  stretch_ = static_cast<int64_t>(all[0]);

  std::vector<double> seconds;
  for (v1::StepTimes& times : times_) {
    const double* theirs = &all[seconds.size() * mine.size()];
    seconds.push_back(theirs[1]);
    times.set_samples(theirs[2]);
    times.set_data_wait(theirs[3]);
    times.set_compute(theirs[4]);
    times.set_communication(theirs[5]);
  }
  if (asynchronous_ || std::ranges::count(seconds, 0) > 0) return false;
  // Timings wobble, and a new deal throws prefetched shards away.
  if (ops::TimeOf(ops::Deal(shards_, seconds), seconds) > 0.85 * ops::TimeOf(hands(), seconds)) {
    return false;
  }
  seat_.shard_seconds = std::move(seconds);
  return true;
}

}  // namespace lockstep::train
