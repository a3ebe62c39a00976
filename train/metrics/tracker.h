#pragma once

#include <array>
#include <deque>
#include <memory>
#include <string>

#include "base/clock.h"
#include "sync/exchange.h"
#include "train/execute/lanes.h"
#include "train/execute/rank_info.h"
#include "train/metrics/early_stopping.h"
#include "train/metrics/step_metrics.h"
#include "train/observer.h"

namespace lockstep::train {

// Keeps a job's metrics, and tells the observer. Each step's are set aside on the device and
// fetched many at a time, so that the host need not wait for every step.
class MetricsTracker {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsTracker>> Create(const Setup& setup,
                                                                const Lanes& lanes,
                                                                Observer& observer);

  // Up to date after Flush.
  const v1::Progress& progress() const { return progress_; }
  // The steps that the weights had when progress().eval() was measured, or -1.
  int64_t evaluated_at() const { return evaluated_at_; }

  void Restore(const v1::Progress& progress, int64_t evaluated_at);
  // For a generation whose state has had `steps`. The workers agree on the latest evaluation.
  absl::Status Open(int64_t steps, const RankInfo& rank_info, sync::Exchange* exchange);
  void ShowAssignment(const std::vector<Range>& shard_ranges);

  // The lanes' state has now had this many steps.
  absl::Status AfterSteps(int64_t steps, Duration data_wait);
  absl::Status Flush();
  // Flushes, and hands the curve over. Only this reports a loss that is not finite, so that all
  // workers stop at the same step.
  absl::Status EndInterval();
  // The steps at which a loss was first not finite, or 0; and that as an error.
  int64_t diverged_at() const { return diverged_at_; }
  const absl::Status& divergence() const { return divergence_; }
  absl::Status AfterEvaluation(const v1::Evaluation& evaluation);
  void SetGradientNorm(double norm) { progress_.set_gradient_norm(norm); }
  void SetStateHash(const std::string& link) { progress_.set_state_hash(link); }
  void SetStateBytes(int64_t bytes) { progress_.set_state_bytes(bytes); }
  void SetPlannedBytes(int64_t bytes) { progress_.set_planned_bytes(bytes); }
  void SetStepTimes(const std::vector<v1::StepTimes>& times);
  // Tells the observer nothing.
  void MoveTo(int64_t steps, const StepMetrics& metrics);
  absl::StatusOr<StepMetrics> LatestMetrics() const;
  void CountSkipped(int64_t images) { progress_.set_skipped_images(images); }
  // Whether early_stopping ends the job at the steps that it has now.
  bool OutOfPatience() const { return IsOutOfPatience(setup_, progress_, evaluated_at_); }
  // Fails if early_stopping lacks an evaluation from before `steps`. The state can arrive without
  // them, if those who made them are lost meanwhile.
  absl::Status CheckEvaluationsKnown(int64_t steps) const;

 private:
  static constexpr int64_t kFlushSteps = 256;

  MetricsTracker(const Setup& setup, const Lanes& lanes, Observer& observer);

  ops::Address metrics_address() const {
    return lanes_.state().At(setup_.program.metrics_offset());
  }
  void UpdateThroughput(int64_t steps);
  void Diverge(std::string_view what, double value, std::string_view when, int64_t steps);
  void PublishCurve();
  void RecordStep(int64_t steps, const StepMetrics& metrics, double time);
  absl::Status AgreeOnEvaluation(const RankInfo& rank_info, sync::Exchange& exchange);

  const Setup& setup_;
  const Lanes& lanes_;
  Observer& observer_;
  v1::Progress progress_;
  int64_t evaluated_at_ = -1;
  int64_t restored_at_ = 0;
  int64_t diverged_at_ = 0;
  absl::Status divergence_;

  v1::Curve curve_;
  // What has been handed over in the last few intervals.
  std::deque<v1::Curve> recent_curves_;

  std::unique_ptr<ops::Buffer> metrics_;
  std::array<int64_t, kFlushSteps> pending_steps_{};
  int64_t pending_ = 0;

  // These start again with each generation.
  int64_t flushes_ = 0;
  Instant mark_;
  Duration timed_{};
  int64_t timed_samples_ = 0;
  int64_t timed_tokens_ = 0;
  Duration data_wait_{};
};

}  // namespace lockstep::train
