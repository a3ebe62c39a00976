#pragma once

#include "base/clock.h"
#include "sync/exchange.h"
#include "train/seat.h"

namespace lockstep::train {

// Clocks differ, so what depends on time is settled between stretches of steps, where a
// generation's workers confer: how long the next stretch is, and who carries how many shards.
class Pacer {
 public:
  Pacer(const Setup& setup, Seat seat);

  const Seat& seat() const { return seat_; }
  int64_t stretch() const { return stretch_; }
  // Of a full batch.
  std::vector<Range> hands() const { return seat_.Hands(shards_); }

  void AfterStretch(int64_t steps, Duration duration);
  // Returns once every worker has called it, with whether the seat has changed.
  absl::StatusOr<bool> Confer(sync::Exchange* exchange, double own_shard_seconds,
                              const v1::StepTimes& own_times);
  // What each then said, in rank order.
  const std::vector<v1::StepTimes>& times() const { return times_; }

 private:
  const bool asynchronous_;
  const int64_t shards_;
  const double stretch_seconds_;
  Seat seat_;
  int64_t stretch_;
  std::vector<v1::StepTimes> times_;
};

}  // namespace lockstep::train
