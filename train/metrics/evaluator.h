#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "lockstep/v1/job.pb.h"
#include "sync/control_channel.h"
#include "train/execute/lanes.h"
#include "train/execute/rank_info.h"
#include "train/execute/shard_source.h"
#include "train/metrics/set_metrics.h"

namespace lockstep::train {

// Scores the validation set with the lanes' current state. Batches are assigned whole and added in
// order, so the metrics do not depend on the number of workers. A batch goes through the lanes in
// shards, so its size costs no memory.
class Evaluator {
 public:
  // Hears of each of this worker's samples, in order, if the program has outputs. An error ends the
  // run.
  using Listener =
      std::function<absl::Status(int64_t index, float loss, std::span<const float> outputs)>;

  Evaluator(const Setup& setup, Lanes& lanes, Listener listener = nullptr)
      : setup_(setup),
        lanes_(lanes),
        listener_(std::move(listener)),
        source_(setup, lanes, model::Mode::kEvaluate) {}

  // Every worker gets the whole result.
  absl::StatusOr<v1::Evaluation> Run(const RankInfo& rank_info, sync::ControlChannel* channel,
                                     const std::stop_token& stop);

 private:
  // Appends the batch's sums of the loss and the metrics, and then their counts.
  absl::Status ScoreBatch(Range places, data::Loader& loader, const std::stop_token& stop,
                          std::vector<double>& totals, SetMetrics& whole);
  // For a wave of these shards.
  absl::StatusOr<ops::Recording*> RecordingFor(const BatchShape& batch, Range shards);
  absl::Status AddShard(Range places, const float* result, std::span<double> sums,
                        SetMetrics& whole) const;
  int64_t lane_bytes() const { return setup_.program.EvalLayoutFor(lanes_.largest_shard()).bytes; }

  const Setup& setup_;
  Lanes& lanes_;
  const Listener listener_;
  ShardSource source_;
  std::unique_ptr<ops::Buffer> results_;
  // Lanes::version() when the recordings were made.
  int64_t version_ = 0;
  // By the batch, the wave's width, and whether it has the last shard.
  std::map<std::tuple<BatchShape, int64_t, bool>, std::unique_ptr<ops::Recording>> recordings_;
};

}  // namespace lockstep::train
