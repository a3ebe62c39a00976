#include "job/batch_schedule.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace lockstep::job {

absl::StatusOr<BatchSchedule> BatchSchedule::Create(const v1::JobSpec& spec, int64_t train_samples,
                                                    int64_t eval_samples) {
  BatchSchedule schedule;
  schedule.train_samples_ = train_samples;
  schedule.batch_size_ = spec.batch_size();
  schedule.shard_size_ = spec.shard_size();

  schedule.steps_per_epoch_ = spec.data().drop_last() ? train_samples / spec.batch_size()
                                                      : CeilDiv(train_samples, spec.batch_size());
  if (schedule.steps_per_epoch_ == 0) {
    return BadInput("data.drop_last: leaves no batch, since batch_size is ", spec.batch_size(),
                    " and the data has ", Count(train_samples, "sample"));
  }
  if (spec.has_steps_per_epoch()) {
    schedule.steps_per_epoch_ = std::min(schedule.steps_per_epoch_, spec.steps_per_epoch());
  }
  schedule.steps_ = schedule.steps_per_epoch_ * spec.epochs();
  schedule.first_step_ = schedule.steps_per_epoch_ * spec.start_epoch();
  if (spec.has_max_steps() && spec.max_steps() < schedule.steps_ - schedule.first_step_) {
    schedule.steps_ = schedule.first_step_ + spec.max_steps();
  }
  // The step is one word of the random generator's counter.
  constexpr int64_t kMaxSteps = std::numeric_limits<uint32_t>::max();
  if (schedule.steps_ > kMaxSteps) {
    return BadInput("epochs: makes ", Count(schedule.steps_, "step"), "; the limit is ",
                    WithCommas(kMaxSteps));
  }

  const auto period = [&](int64_t steps) {
    return steps > 0 ? std::min(steps, schedule.steps_ + 1) : schedule.steps_ + 1;
  };
  schedule.eval_period_ = period(spec.eval().every_epochs() * schedule.steps_per_epoch_);
  schedule.checkpoint_periods_ = {
      period(spec.checkpoint().every_epochs() * schedule.steps_per_epoch_),
      period(spec.checkpoint().every_steps())};

  schedule.eval_batch_size_ = spec.eval().batch_size();
  schedule.eval_samples_ = eval_samples;
  if (spec.eval().has_max_batches() && spec.eval().max_batches() < schedule.eval_batches()) {
    schedule.eval_samples_ = spec.eval().max_batches() * schedule.eval_batch_size_;
  }
  return schedule;
}

Range BatchSchedule::Batch(int64_t step) const {
  return Piece(train_samples_, batch_size_, step % steps_per_epoch_);
}

Range BatchSchedule::SmallestBatch() const {
  return Batch(std::min(steps_ - first_step_, steps_per_epoch_) - 1);
}

int64_t BatchSchedule::SamplesBefore(int64_t step) const {
  return EpochOf(step) * Batch(steps_per_epoch_ - 1).end + Batch(step).begin;
}

bool BatchSchedule::EvaluatesAt(int64_t steps) const {
  return steps == steps_ || EvaluatesOnScheduleAt(steps);
}

bool BatchSchedule::CheckpointsAt(int64_t steps) const {
  const auto divides = [&](int64_t period) { return steps % period == 0; };
  return steps == steps_ ||
         (steps > first_step_ && std::ranges::any_of(checkpoint_periods_, divides));
}

int64_t BatchSchedule::NextSyncPoint(int64_t steps) const {
  const auto next = [&](int64_t period) { return RoundUp(steps + 1, period); };
  return std::min(
      {steps_, next(eval_period_), next(checkpoint_periods_[0]), next(checkpoint_periods_[1])});
}

}  // namespace lockstep::job
