#include "train/evaluator.h"

#include <algorithm>

namespace lockstep::train {
namespace {

constexpr int64_t kTotalsInBatch = 3;

}  // namespace

int64_t Evaluator::lane_bytes() const {
  const int64_t samples = lanes_.largest_shard();
  return model::Model::LogitsOffset(samples) +
         RoundUp(samples * setup_.model.classes() * 4, ops::kAlignment);
}

absl::StatusOr<ops::Recording*> Evaluator::RecordingFor(int64_t samples) {
  if (!results_) {
    ASSIGN_OR_RETURN(results_, lanes_.backend().Allocate(lanes_.count() * lane_bytes()));
  }
  std::unique_ptr<ops::Recording>& recording = recordings_[samples];
  if (!recording) {
    const int64_t shard_size = setup_.timetable.shard_size();
    ops::Stage stage;
    for (int64_t lane = 0; lane < CeilDiv(samples, shard_size); ++lane) {
      stage.push_back(lanes_.Bind(model::Mode::kEvaluate, Piece(samples, shard_size, lane).size(),
                                  lane, results_->address() + lane * lane_bytes()));
    }
    ASSIGN_OR_RETURN(recording, lanes_.backend().Record({std::move(stage)}));
  }
  return recording.get();
}

absl::Status Evaluator::ScoreBatch(Range batch, data::Loader& loader, std::vector<double>& totals) {
  const int64_t shard_size = setup_.timetable.shard_size();
  const int64_t classes = setup_.model.classes();
  std::vector<float> results(lanes_.count() * lane_bytes() / 4);
  double loss = 0;
  double top1 = 0;
  double top5 = 0;
  for (int64_t first = batch.begin; first < batch.end; first += lanes_.count() * shard_size) {
    const int64_t wave = std::min(batch.end - first, lanes_.count() * shard_size);
    ASSIGN_OR_RETURN(ops::Recording * recording, RecordingFor(wave));
    RETURN_IF_ERROR(lanes_.Fill(loader, CeilDiv(wave, shard_size)));
    RETURN_IF_ERROR(recording->Replay());
    RETURN_IF_ERROR(lanes_.backend().Download(results_->address(), ops::WritableBytesOf(results)));
    for (int64_t i = 0; i < wave; ++i) {
      const float* lane = &results[i / shard_size * lane_bytes() / 4];
      const ops::SampleScore score = {lane[i % shard_size * 2], lane[i % shard_size * 2 + 1]};
      loss += score.loss;
      if (score.rank < 1) ++top1;
      if (score.rank < 5) ++top5;
      if (!listener_) continue;
      const float* logits =
          lane + model::Model::LogitsOffset(Piece(wave, shard_size, i / shard_size).size()) / 4;
      RETURN_IF_ERROR(
          listener_(first + i, score, std::span(logits + i % shard_size * classes, classes)));
    }
  }
  totals.insert(totals.end(), {static_cast<float>(loss), top1, top5});
  return absl::OkStatus();
}

absl::StatusOr<v1::Evaluation> Evaluator::Run(const Seat& seat, sync::Exchange* exchange,
                                              const std::stop_token& stop) {
  const job::Timetable& table = setup_.timetable;
  data::Loader loader(*setup_.eval_packer, seat.EvalRequests(setup_),
                      {lanes_.largest_shard(), setup_.spec.data().threads(), lanes_.count()});
  std::vector<double> totals;
  const Range batches = seat.EvalBatches(table);
  for (int64_t batch = batches.begin; batch < batches.end; ++batch) {
    if (stop.stop_requested()) return absl::AbortedError("the generation is over");
    RETURN_IF_ERROR(ScoreBatch(table.EvalBatch(batch), loader, totals));
  }
  if (exchange != nullptr) {
    ASSIGN_OR_RETURN(totals, exchange->Gather(totals, table.eval_batches() * kTotalsInBatch));
  }

  v1::Evaluation evaluation;
  evaluation.set_samples(table.EvalBatch(table.eval_batches() - 1).end);
  const auto mean = [&](size_t figure) {
    double sum = 0;
    for (size_t i = figure; i < totals.size(); i += kTotalsInBatch) sum += totals[i];
    return sum / static_cast<double>(evaluation.samples());
  };
  evaluation.set_loss(mean(0));
  evaluation.set_top1(mean(1));
  evaluation.set_top5(mean(2));
  return evaluation;
}

}  // namespace lockstep::train
