#include "train/metrics/evaluator.h"

#include <algorithm>

namespace lockstep::train {

absl::StatusOr<ops::Recording*> Evaluator::RecordingFor(const BatchShape& batch, Range shards) {
  if (!results_) {
    ASSIGN_OR_RETURN(results_, lanes_.backend().Allocate(lanes_.count() * lane_bytes()));
  }
  if (version_ != lanes_.version()) recordings_.clear();
  version_ = lanes_.version();
  const bool has_last = shards.end * setup_.batch_schedule.shard_size() >= batch.samples;
  std::unique_ptr<ops::Recording>& recording = recordings_[{batch, shards.size(), has_last}];
  if (!recording) {
    ops::Stage stage;
    for (int64_t lane = 0; lane < shards.size(); ++lane) {
      stage.push_back(lanes_.Bind(lanes_.PlanOf(model::Mode::kEvaluate, batch, shards.begin + lane),
                                  lane, results_->address() + lane * lane_bytes()));
    }
    ASSIGN_OR_RETURN(recording, lanes_.backend().Record({std::move(stage)}));
  }
  return recording.get();
}

absl::Status Evaluator::AddShard(Range places, const float* result, std::span<double> sums,
                                 SetMetrics& whole) const {
  const model::Program::EvalLayout layout = setup_.program.EvalLayoutFor(places.size());
  const int64_t width = setup_.program.row_width();
  for (int64_t row = 0; row < layout.rows; ++row) {
    const float* own = result + row * layout.columns;
    for (int64_t i = 0; i < layout.columns; ++i) sums[i] += own[i];
    if (width == 0) continue;
    const std::span outputs(result + layout.outputs_offset / 4 + row * width, width);
    whole.Add(places.begin + row, outputs);
    RETURN_IF_ERROR(listener_ ? listener_(places.begin + row, own[0], outputs) : absl::OkStatus());
  }
  return absl::OkStatus();
}

absl::Status Evaluator::ScoreBatch(Range places, data::Loader& loader, const std::stop_token& stop,
                                   std::vector<double>& totals, SetMetrics& whole) {
  const int64_t shard_size = setup_.batch_schedule.shard_size();
  const int64_t shards = CeilDiv(places.size(), shard_size);
  ASSIGN_OR_RETURN(const BatchShape batch,
                   source_.Begin(places.size(), {0, shards}, loader, {}, stop));
  std::vector<float> results(lanes_.count() * lane_bytes() / 4);
  std::vector<double> sums(setup_.program.EvalLayoutFor(1).columns);
  for (int64_t index = 0; index * lanes_.count() < shards; ++index) {
    const Range wave = Piece(shards, lanes_.count(), index);
    ASSIGN_OR_RETURN(ops::Recording * recording, RecordingFor(batch, wave));
    RETURN_IF_ERROR(source_.Fill(wave.size()));
    RETURN_IF_ERROR(recording->Replay());
    RETURN_IF_ERROR(lanes_.backend().Download(results_->address(), ops::WritableBytesOf(results)));
    for (int64_t lane = 0; lane < wave.size(); ++lane) {
      const Range own = Piece(places.size(), shard_size, wave.begin + lane);
      RETURN_IF_ERROR(AddShard({places.begin + own.begin, places.begin + own.end},
                               &results[lane * lane_bytes() / 4], sums, whole));
    }
  }
  sums[0] = static_cast<float>(sums[0]);
  totals.insert(totals.end(), sums.begin(), sums.end());
  return absl::OkStatus();
}

absl::StatusOr<v1::Evaluation> Evaluator::Run(const RankInfo& rank_info,
                                              sync::ControlChannel* channel,
                                              const std::stop_token& stop) {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  ASSIGN_OR_RETURN(const auto loader,
                   lanes_.NewLoader(*setup_.eval_collator, rank_info.EvalRequests(setup_)));
  std::vector<double> totals;
  SetMetrics whole(setup_, rank_info, channel);
  const Range batches = rank_info.EvalBatches(batch_schedule);
  for (int64_t batch = batches.begin; batch < batches.end; ++batch) {
    if (stop.stop_requested()) return absl::AbortedError("the generation is over");
    RETURN_IF_ERROR(ScoreBatch(batch_schedule.EvalBatch(batch), *loader, stop, totals, whole));
  }
  const int64_t columns = setup_.program.EvalLayoutFor(1).columns;
  if (channel != nullptr) {
    ASSIGN_OR_RETURN(totals, channel->Gather(totals, batch_schedule.eval_batches() * columns));
  }

  std::vector<double> sums(columns);
  for (size_t i = 0; i < totals.size(); ++i) sums[i % columns] += totals[i];
  const auto mean = [&](size_t metric) {
    const double count = sums[metric + columns / 2];
    return count == 0 ? 0 : sums[metric] / count;
  };
  v1::Evaluation evaluation;
  evaluation.set_samples(batch_schedule.EvalBatch(batch_schedule.eval_batches() - 1).end);
  evaluation.set_loss(mean(0));
  for (size_t i = 0; i < setup_.metric_names().size(); ++i)
    (*evaluation.mutable_metrics())[setup_.metric_names()[i]] =
        setup_.program.task().MetricFrom(mean(1 + i));
  RETURN_IF_ERROR(whole.Finish(*evaluation.mutable_metrics()));
  return evaluation;
}

}  // namespace lockstep::train
