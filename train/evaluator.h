#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "lockstep/v1/job.pb.h"
#include "ops/sample_score.h"
#include "sync/exchange.h"
#include "train/lanes.h"
#include "train/seat.h"

namespace lockstep::train {

// Scores the evaluation set with the lanes' current state. Batches are dealt whole and added in
// order, so the figures do not depend on the number of workers. A batch goes through the lanes in
// shards, so its size costs no memory.
class Evaluator {
 public:
  // Hears of each of this worker's samples, in order. An error ends the run.
  using Listener =
      std::function<absl::Status(int64_t index, ops::SampleScore, std::span<const float> logits)>;

  Evaluator(const Setup& setup, const Lanes& lanes, Listener listener = nullptr)
      : setup_(setup), lanes_(lanes), listener_(std::move(listener)) {}

  // Every worker gets the whole result.
  absl::StatusOr<v1::Evaluation> Run(const Seat& seat, sync::Exchange* exchange,
                                     const std::stop_token& stop);

 private:
  // Appends the batch's total loss, and how many samples it has in the top 1 and the top 5.
  absl::Status ScoreBatch(Range batch, data::Loader& loader, std::vector<double>& totals);
  // For a wave of this many samples.
  absl::StatusOr<ops::Recording*> RecordingFor(int64_t samples);
  int64_t lane_bytes() const;

  const Setup& setup_;
  const Lanes& lanes_;
  const Listener listener_;
  std::unique_ptr<ops::Buffer> results_;
  std::map<int64_t, std::unique_ptr<ops::Recording>> recordings_;
};

}  // namespace lockstep::train
