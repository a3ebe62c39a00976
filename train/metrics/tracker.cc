#include "train/metrics/tracker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "job/recipe.h"

namespace lockstep::train {
namespace {

constexpr int64_t kMetricsBytes = sizeof(StepMetrics);

}  // namespace

MetricsTracker::MetricsTracker(const Setup& setup, const Lanes& lanes, Observer& observer)
    : setup_(setup), lanes_(lanes), observer_(observer) {
  progress_.set_steps(setup.batch_schedule.first_step());
  progress_.set_total_steps(setup.batch_schedule.steps());
  progress_.set_total_epochs(static_cast<int32_t>(setup.batch_schedule.epochs()));
  progress_.set_device(lanes.fingerprint());
  progress_.set_classes(setup.classes());
}

absl::StatusOr<std::unique_ptr<MetricsTracker>> MetricsTracker::Create(const Setup& setup,
                                                                       const Lanes& lanes,
                                                                       Observer& observer) {
  std::unique_ptr<MetricsTracker> tracker(new MetricsTracker(setup, lanes, observer));
  ASSIGN_OR_RETURN(tracker->metrics_, lanes.backend().Allocate(kFlushSteps * kMetricsBytes));
  return tracker;
}

void MetricsTracker::Restore(const v1::Progress& progress, int64_t evaluated_at) {
  MoveTo(progress.steps(), StepMetrics::In(setup_.program, progress));
  // The precision may have changed. The state has the scale that counts.
  progress_.clear_loss_scale();
  progress_.set_skipped_images(progress.skipped_images());
  progress_.set_improved_at(progress.improved_at());
  progress_.set_improved_to(progress.improved_to());
  progress_.set_samples_per_second(progress.samples_per_second());
  progress_.set_tokens_per_second(progress.tokens_per_second());
  if (progress.has_eval()) *progress_.mutable_eval() = progress.eval();
  evaluated_at_ = evaluated_at;
  restored_at_ = progress.steps();
}

absl::StatusOr<StepMetrics> MetricsTracker::LatestMetrics() const {
  std::array<StepMetrics, 1> metrics{};
  RETURN_IF_ERROR(lanes_.backend().Download(metrics_address(), ops::WritableBytesOf(metrics)));
  return metrics[0];
}

absl::Status MetricsTracker::Open(int64_t steps, const RankInfo& rank_info,
                                  sync::Exchange* exchange) {
  ASSIGN_OR_RETURN(const StepMetrics metrics, LatestMetrics());
  for (const v1::Curve& curve : recent_curves_) observer_.OnCurve(curve);
  // The others may have finished a step that this worker was cut off from.
  if (steps == progress_.steps() + 1) RecordStep(steps, metrics, UnixSeconds());
  RETURN_IF_ERROR(EndInterval());
  MoveTo(steps, metrics);
  progress_.clear_step_times();
  progress_.set_stopped_early(OutOfPatience());
  progress_.set_transport(exchange != nullptr ? exchange->transport() : "none");
  if (exchange != nullptr) {
    RETURN_IF_ERROR(AgreeOnEvaluation(rank_info, *exchange));
  }
  flushes_ = 0;
  mark_ = Now();
  return CheckEvaluationsKnown(steps);
}

absl::Status MetricsTracker::CheckEvaluationsKnown(int64_t steps) const {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  const int64_t latest = (steps - 1) / batch_schedule.eval_period() * batch_schedule.eval_period();
  if (!setup_.spec.early_stopping().has_patience() ||
      !batch_schedule.EvaluatesOnScheduleAt(latest) || latest <= evaluated_at_ ||
      latest < restored_at_) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("early_stopping needs the evaluation of step ", latest,
                                          ", which no worker has any more"));
}

absl::Status MetricsTracker::AgreeOnEvaluation(const RankInfo& rank_info,
                                               sync::Exchange& exchange) {
  if (evaluated_at_ > progress_.steps()) evaluated_at_ = -1;
  const v1::Evaluation& own = progress_.eval();
  std::vector<double> mine = {
      static_cast<double>(evaluated_at_), static_cast<double>(own.samples()), own.loss(),
      static_cast<double>(progress_.improved_at()), progress_.improved_to()};
  const size_t first_metric = mine.size();
  const std::vector<std::string> names = setup_.EvalMetricNames();
  for (const std::string& name : names)
    mine.push_back(own.metrics().contains(name) ? own.metrics().at(name) : 0);
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   exchange.Gather(mine, rank_info.workers * std::ssize(mine)));
  std::span<const double> latest = mine;
  for (size_t i = 0; i < all.size(); i += mine.size()) {
    if (all[i] > latest[0]) latest = std::span(all).subspan(i, mine.size());
  }
  if (latest.data() == mine.data()) return absl::OkStatus();
  v1::Evaluation& evaluation = *progress_.mutable_eval();
  evaluated_at_ = static_cast<int64_t>(latest[0]);
  evaluation.set_samples(static_cast<int64_t>(latest[1]));
  evaluation.set_loss(latest[2]);
  progress_.set_improved_at(static_cast<int64_t>(latest[3]));
  progress_.set_improved_to(latest[4]);
  for (size_t i = first_metric; i < latest.size(); ++i)
    (*evaluation.mutable_metrics())[names[i - first_metric]] = latest[i];
  return evaluated_at_ == progress_.steps() ? AfterEvaluation(evaluation) : absl::OkStatus();
}

void MetricsTracker::ShowAssignment(const std::vector<Range>& shard_ranges) {
  progress_.clear_shards_by_worker();
  for (const Range shard_range : shard_ranges) progress_.add_shards_by_worker(shard_range.size());
  observer_.OnProgress(progress_);
}

absl::Status MetricsTracker::AfterSteps(int64_t steps, Duration data_wait) {
  data_wait_ += data_wait;
  if (steps <= (pending_ > 0 ? pending_steps_[pending_ - 1] : progress_.steps())) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(lanes_.backend().Copy(
      metrics_address(), metrics_->address() + pending_ * kMetricsBytes, kMetricsBytes));
  pending_steps_[pending_++] = steps;
  const bool due =
      flushes_ == 0 || pending_ == kFlushSteps || Now() - mark_ >= std::chrono::milliseconds(100);
  return due ? Flush() : absl::OkStatus();
}

absl::Status MetricsTracker::Flush() {
  if (!divergence_.ok()) pending_ = 0;
  if (pending_ == 0) return absl::OkStatus();
  std::array<StepMetrics, kFlushSteps> buffered{};
  const std::span metrics = std::span(buffered).first(std::exchange(pending_, 0));
  RETURN_IF_ERROR(lanes_.backend().Download(metrics_->address(), std::as_writable_bytes(metrics)));
  UpdateThroughput(pending_steps_[metrics.size() - 1]);
  const double now = UnixSeconds();
  const int64_t last = pending_steps_[metrics.size() - 1];
  for (size_t i = 0; i < metrics.size(); ++i) {
    const double ago = static_cast<double>(last - pending_steps_[i]) * progress_.step_seconds();
    RecordStep(pending_steps_[i], metrics[i], now - ago);
  }
  observer_.OnProgress(progress_);
  return absl::OkStatus();
}

absl::Status MetricsTracker::EndInterval() {
  RETURN_IF_ERROR(Flush());
  PublishCurve();
  return divergence_;
}

void MetricsTracker::PublishCurve() {
  constexpr size_t kKept = 32;
  if (curve_.steps().empty()) return;
  observer_.OnCurve(recent_curves_.emplace_back(std::exchange(curve_, {})));
  if (recent_curves_.size() > kKept) recent_curves_.pop_front();
}

void MetricsTracker::SetStepTimes(const std::vector<v1::StepTimes>& times) {
  progress_.mutable_step_times()->Assign(times.begin(), times.end());
  observer_.OnProgress(progress_);
}

void MetricsTracker::Diverge(std::string_view what, double value, std::string_view when,
                             int64_t steps) {
  diverged_at_ = steps;
  divergence_ =
      absl::OutOfRangeError(absl::StrCat(what, " became ", std::isnan(value) ? "NaN" : "infinite",
                                         " ", when, " step ", steps, "; try a lower optimizer.lr"));
}

absl::Status MetricsTracker::AfterEvaluation(const v1::Evaluation& evaluation) {
  if (!std::isfinite(evaluation.loss())) {
    Diverge("the validation loss", evaluation.loss(), "after", progress_.steps());
    return divergence_;
  }
  *progress_.mutable_eval() = evaluation;
  evaluated_at_ = progress_.steps();
  NoteImprovement(setup_, progress_);
  v1::JobEvent event;
  (*event.mutable_evaluated() = progress_).clear_step_times();
  observer_.OnEvent(event);
  observer_.OnProgress(progress_);
  mark_ = Now();
  return absl::OkStatus();
}

void MetricsTracker::UpdateThroughput(int64_t steps) {
  // A generation's first step is part of start-up, and counts only while there is no other.
  if (flushes_++ < 2) {
    timed_ = {};
    timed_samples_ = timed_tokens_ = 0;
  }
  const Instant now = Now();
  const auto taken = static_cast<double>(steps - progress_.steps());
  progress_.set_step_seconds(Seconds(now - mark_) / taken);
  progress_.set_data_wait_seconds(Seconds(std::exchange(data_wait_, {})) / taken);
  timed_ += now - std::exchange(mark_, now);
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  timed_samples_ +=
      batch_schedule.SamplesBefore(steps) - batch_schedule.SamplesBefore(progress_.steps());
  progress_.set_samples_per_second(static_cast<double>(timed_samples_) / Seconds(timed_));
  timed_tokens_ += setup_.TokensIn({progress_.steps(), steps});
  progress_.set_tokens_per_second(static_cast<double>(timed_tokens_) / Seconds(timed_));
}

void MetricsTracker::MoveTo(int64_t steps, const StepMetrics& metrics) {
  progress_.set_steps(steps);
  metrics.PutInto(setup_.program, progress_);
  if (steps == setup_.batch_schedule.first_step()) return;
  const int64_t epoch = setup_.batch_schedule.EpochOf(steps - 1);
  progress_.set_epoch(static_cast<int32_t>(epoch + 1));
  progress_.set_learning_rate(setup_.LearningRate(steps - 1));
}

void MetricsTracker::RecordStep(int64_t steps, const StepMetrics& metrics, double time) {
  if (!divergence_.ok()) return;
  if (!std::isfinite(metrics.loss())) return Diverge("the loss", metrics.loss(), "at", steps);
  const int64_t period = setup_.spec.log().every_steps();
  const bool logs = period > 0 && steps / period > progress_.steps() / period;
  MoveTo(steps, metrics);
  if (job::IsTracked(setup_.spec)) {
    curve_.add_steps(steps);
    curve_.add_times(time);
    curve_.add_loss(metrics.loss());
    for (const std::string& name : setup_.metric_names())
      (*curve_.mutable_metrics())[name].add_values(
          static_cast<float>(progress_.train_metrics().at(name)));
    curve_.add_learning_rate(static_cast<float>(progress_.learning_rate()));
  }
  if (!logs) return;
  v1::JobEvent event;
  v1::Progress& logged = *event.mutable_logged() = progress_;
  logged.clear_device();
  logged.clear_state_hash();
  logged.clear_transport();
  logged.clear_shards_by_worker();
  logged.clear_step_times();
  observer_.OnEvent(event);
}

}  // namespace lockstep::train
