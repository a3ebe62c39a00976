#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/math.h"
#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// Which places of which epoch's order each step covers, and the same for evaluation. It depends on
// the job and the sizes of its data alone. Steps and epochs count from 0.
class BatchSchedule {
 public:
  static absl::StatusOr<BatchSchedule> Create(const v1::JobSpec& spec, int64_t train_samples,
                                              int64_t eval_samples);

  // A job takes the steps from first_step() up to, but without, steps().
  int64_t first_step() const { return first_step_; }
  int64_t steps() const { return steps_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t epochs() const { return CeilDiv(steps_, steps_per_epoch_); }
  int64_t EpochOf(int64_t step) const { return step / steps_per_epoch_; }
  Range Batch(int64_t step) const;
  // Every step has as many samples as this or as Batch(0).
  Range SmallestBatch() const;
  // In all the steps below this one.
  int64_t SamplesBefore(int64_t step) const;

  // What is due once the weights have had this many steps.
  bool EvaluatesAt(int64_t steps) const;
  // The same, but not for the end of the job alone.
  bool EvaluatesOnScheduleAt(int64_t steps) const {
    return steps > first_step_ && steps % eval_period_ == 0;
  }
  int64_t eval_period() const { return eval_period_; }
  bool CheckpointsAt(int64_t steps) const;
  // The next number after `steps` at which any is.
  int64_t NextSyncPoint(int64_t steps) const;

  int64_t eval_batches() const { return CeilDiv(eval_samples_, eval_batch_size_); }
  Range EvalBatch(int64_t index) const { return Piece(eval_samples_, eval_batch_size_, index); }

  int64_t shard_size() const { return shard_size_; }
  // In any batch, of training or of evaluation.
  int64_t most_shards() const {
    return CeilDiv(std::max(Batch(0).size(), EvalBatch(0).size()), shard_size_);
  }

 private:
  BatchSchedule() = default;

  int64_t train_samples_ = 0;
  int64_t batch_size_ = 0;
  int64_t shard_size_ = 0;
  int64_t steps_per_epoch_ = 0;
  int64_t first_step_ = 0;
  int64_t steps_ = 0;
  int64_t eval_samples_ = 0;
  int64_t eval_batch_size_ = 0;
  // In steps. One that is longer than the job is cut to just over its length.
  int64_t eval_period_ = 0;
  std::array<int64_t, 2> checkpoint_periods_{};
};

}  // namespace lockstep::job
