#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/clock.h"
#include "ops/optim/optimizer.h"
#include "sync/exchange.h"
#include "train/execute/chain_runner.h"
#include "train/execute/lanes.h"
#include "train/execute/rank_info.h"
#include "train/execute/shard_source.h"

namespace lockstep::train {

// Takes a job's steps. A worker's shards go through the lanes in waves, and after each wave the
// subtrees that are complete are added, so memory does not grow with the batch. The last wave
// pauses at each bucket of the gradient, to hand it to the exchange. A ChainRunner does chains.
//
// It must outlive every exchange that it has used, whose threads may still be reading its sums.
class StepExecutor {
 public:
  StepExecutor(const Setup& setup, Lanes& lanes, const ops::Optimizer& optimizer)
      : setup_(setup),
        lanes_(lanes),
        optimizer_(optimizer),
        source_(setup, lanes, model::Mode::kTrain) {
    if (setup.program.chains()) chain_ = std::make_unique<ChainRunner>(setup, lanes, optimizer);
  }

  // Without an exchange, this worker sends nothing. It forgets which steps were expected.
  absl::Status AssignRank(const RankInfo& rank_info, sync::Exchange* exchange);
  // Starts loading these steps, which must then be taken in the order of these calls.
  void Expect(Range steps);

  // Allocates nothing itself, but for a new shape of batch or a first pass. On a device with a
  // queue, it may return before the step is done.
  absl::Status Step(int64_t step, const std::stop_token& stop = {});

  // Of the step that it has just taken. The samples are this worker's.
  int64_t samples() const { return samples_; }
  absl::StatusOr<double> GradientNorm() const;

  // Between two steps, runs the shard that is in the first lane, and shows each of its results.
  absl::Status VisitShardResults(
      const Lanes::Compiled& plan,
      absl::FunctionRef<absl::Status(const ops::FlatBuffer&, Range floats)> visit);

  // The size of all buffers that hold gradients.
  int64_t sum_bytes() const;
  int64_t prefetch_bytes() const { return loader_ ? loader_->bytes() : 0; }
  // How long steps have waited for data since the last call.
  Duration TakeDataWait() { return loader_ ? loader_->TakeWait() : Duration(); }
  // How long this worker has lately taken for a shard, without its waits for others; or 0.
  double shard_seconds() const { return windows_ < 2 ? 0 : shard_seconds_; }

 private:
  struct Wave {
    // How many lanes get a new microbatch first.
    int64_t lanes = 0;
    std::unique_ptr<ops::Recording> recording;
    // What is final afterwards.
    Range bucket;
  };

  // This worker's part in a step with one shape of batch.
  struct StepSchedule {
    int64_t shards = 0;
    std::vector<Wave> waves;
    std::vector<ops::Address> sums;
    // Without an exchange, the parts of the step's whole sum.
    std::vector<ops::FlatBuffer> gradient;
    // As in sync::Contribution.
    std::vector<Range> shard_ranges;
    Range own_shards;
  };

  // The lanes must be prepared for the batch.
  absl::StatusOr<const StepSchedule*> ScheduleFor(const BatchShape& batch);
  absl::StatusOr<StepSchedule> Record(const BatchShape& batch);
  // For a model with packed parameters. Its shards' contributions are packed too, and are added
  // to one fp32 sum as they come. A lone worker's two go straight to the optimizer.
  absl::Status RecordPacked(Range shard_range, const BatchShape& batch, StepSchedule& schedule);
  absl::Status RecordWave(int64_t lanes, ops::Program program, Range bucket,
                          StepSchedule& schedule);
  absl::Status RecordInBuckets(const ops::Stage& stage,
                               const std::vector<const graph::Plan*>& plans, int64_t leaves,
                               std::vector<ops::PartialSum>& sums, StepSchedule& schedule);
  // Appends the stages that merge siblings, in this part of the sums.
  absl::Status AppendAdditions(Range floats, int64_t leaves, std::vector<ops::PartialSum>& sums,
                               ops::Program& program);
  // One that none of `sums` is in, allocating it if there is none.
  absl::StatusOr<int> FreeBuffer(const std::vector<ops::PartialSum>& sums);
  void UpdateShardTime(int64_t shards, Duration duration);

  const Setup& setup_;
  Lanes& lanes_;
  const ops::Optimizer& optimizer_;
  ShardSource source_;
  ShardSource::Peers peers_;
  std::unique_ptr<ChainRunner> chain_;
  std::map<int64_t, ops::TreeAdder> adders_;
  std::vector<std::unique_ptr<ops::Buffer>> buffers_;
  std::vector<ops::Address> addresses_;

  std::vector<std::unique_ptr<ops::Buffer>> contributions_;
  std::optional<ops::Accumulator> accumulator_;
  sync::Exchange* exchange_ = nullptr;
  // Whether buckets leave during the backward pass. LOCKSTEP_OVERLAP=0 is for benchmarks.
  bool overlaps_ = true;
  std::map<BatchShape, StepSchedule> schedules_;
  // Lanes::version() when the schedules were recorded.
  int64_t version_ = 0;
  const StepSchedule* latest_ = nullptr;
  // By the samples in a batch.
  std::map<int64_t, ShardSet> own_shards_;
  int64_t samples_ = 0;
  std::deque<Range> step_queue_;
  std::unique_ptr<data::Loader> loader_;

  Duration window_{};
  int64_t window_shards_ = 0;
  int64_t windows_ = 0;
  double shard_seconds_ = 0;
};

}  // namespace lockstep::train
