#include "job/timetable.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace lockstep::job {

absl::StatusOr<Timetable> Timetable::Create(const v1::JobSpec& spec, int64_t train_samples,
                                            int64_t eval_samples) {
  Timetable table;
  table.train_samples_ = train_samples;
  table.batch_size_ = spec.batch_size();
  table.shard_size_ = spec.shard_size();

  table.steps_per_epoch_ = spec.data().drop_last() ? train_samples / spec.batch_size()
                                                   : CeilDiv(train_samples, spec.batch_size());
  if (table.steps_per_epoch_ == 0) {
    return BadInput("data.drop_last: leaves no batch, since batch_size is ", spec.batch_size(),
                    " and the data has ", Count(train_samples, "sample"));
  }
  if (spec.has_steps_per_epoch()) {
    table.steps_per_epoch_ = std::min(table.steps_per_epoch_, spec.steps_per_epoch());
  }
  table.steps_ = table.steps_per_epoch_ * spec.epochs();
  if (spec.has_max_steps()) table.steps_ = std::min(table.steps_, spec.max_steps());
  // The step is one word of the random generator's counter.
  constexpr int64_t kMaxSteps = std::numeric_limits<uint32_t>::max();
  if (table.steps_ > kMaxSteps) {
    return BadInput("epochs: makes ", Count(table.steps_, "step"), "; the limit is ",
                    WithCommas(kMaxSteps));
  }

  table.eval_batch_size_ = spec.eval().batch_size();
  table.eval_every_epochs_ = spec.eval().every_epochs();
  table.eval_samples_ = eval_samples;
  if (spec.eval().has_max_batches() && spec.eval().max_batches() < table.eval_batches()) {
    table.eval_samples_ = spec.eval().max_batches() * table.eval_batch_size_;
  }
  return table;
}

Range Timetable::Batch(int64_t step) const {
  return Piece(train_samples_, batch_size_, step % steps_per_epoch_);
}

Range Timetable::SmallestBatch() const { return Batch(std::min(steps_, steps_per_epoch_) - 1); }

bool Timetable::EvaluatesAfter(int64_t step) const {
  return step + 1 == steps_ || (step + 1) % (steps_per_epoch_ * eval_every_epochs_) == 0;
}

}  // namespace lockstep::job
