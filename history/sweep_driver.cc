#include "history/sweep_driver.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include <absl/strings/str_split.h>

#include "base/clock.h"
#include "base/text.h"
#include "job/metrics.h"
#include "job/retention.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

constexpr size_t kMaxErrorBytes = 1000;

auto RankingKeyOf(const v1::SweepSpec& spec, const v1::SweepTrial& trial) {
  return std::tuple(trial.state() == v1::TRIAL_STATE_SUCCEEDED, trial.has_evaluation(),
                    job::ScoreOf(spec, trial.evaluation().eval()), -trial.number());
}

absl::Status CheckMetric(const std::string& metric, const v1::Evaluation& evaluation) {
  std::vector<std::string> known;
  for (const auto& [name, value] : evaluation.metrics()) known.push_back(name);
  ASSIGN_OR_RETURN(const job::Objective objective, job::Objective::Parse(metric));
  return objective.CheckAmong(known);
}

v1::TrialState EndOf(const v1::Job& job, const v1::SweepTrial& trial) {
  if (job.state() == v1::JOB_STATE_SUCCEEDED) return v1::TRIAL_STATE_SUCCEEDED;
  if (job.state() == v1::JOB_STATE_FAILED) return v1::TRIAL_STATE_FAILED;
  return trial.pruned_at_epoch() > 0 ? v1::TRIAL_STATE_PRUNED : v1::TRIAL_STATE_CANCELLED;
}

absl::StatusOr<v1::GetCurvesResponse> EvaluationsAfter(TrialRunner& runner, const v1::Job& job,
                                                       int64_t steps) {
  v1::GetCurvesRequest request;
  request.set_id(job.id());
  request.set_after_step(std::numeric_limits<int64_t>::max());
  request.set_evaluated_after_step(steps);
  return runner.Curves(request);
}

// The evaluation that ranks a job that has run to its end. With early stopping the last weights are
// past their peak, and the result is the best checkpoint.
absl::StatusOr<v1::EvaluationPoint> ResultOf(TrialRunner& runner, const v1::Job& job,
                                             const v1::SweepTrial& trial) {
  const v1::Checkpoint* best = job::Best(job.checkpoints());
  if (job.spec().has_early_stopping() && best != nullptr) {
    ASSIGN_OR_RETURN(const auto later, EvaluationsAfter(runner, job, best->steps() - 1));
    const auto found =
        std::ranges::find(later.evaluations(), best->steps(), &v1::EvaluationPoint::steps);
    if (found != later.evaluations().end()) return *found;
  }
  v1::EvaluationPoint last = trial.evaluation();
  last.set_steps(job.progress().steps());
  last.set_epoch(job.progress().epoch());
  *last.mutable_eval() = job.progress().eval();
  return last;
}

}  // namespace

v1::Trial TrialOf(const v1::Sweep& sweep, const v1::SweepTrial& trial) {
  v1::Trial mark;
  mark.set_sweep(sweep.id());
  mark.set_number(trial.number());
  for (const std::string& setting : trial.settings()) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    (*mark.mutable_settings())[parts.first] = parts.second;
  }
  return mark;
}

std::string StateName(const v1::SweepTrial& trial) {
  constexpr std::string_view kPrefix = "TRIAL_STATE_";
  return v1::TrialState_Name(std::max(trial.state(), v1::TRIAL_STATE_PENDING))
      .substr(kPrefix.size());
}

void RankTrials(const v1::SweepSpec& spec, std::vector<v1::SweepTrial>& trials) {
  std::ranges::sort(trials, std::greater(),
                    [&](const v1::SweepTrial& trial) { return RankingKeyOf(spec, trial); });
}

SweepDriver::SweepDriver(SweepStore store, v1::Sweep sweep, std::vector<v1::SweepTrial> trials)
    : store_(store),
      sweep_(std::move(sweep)),
      trials_(std::move(trials)),
      halving_(sweep_.spec().asha()) {
  for (const v1::SweepTrial& trial : trials_) {
    for (const std::string& setting : trial.settings()) settings_bytes_ += std::ssize(setting);
  }
  for (const v1::SweepTrial& trial : trials_) {
    if (trial.state() == v1::TRIAL_STATE_RUNNING) running_.insert(trial.number());
    for (const auto& [rung, score] : trial.rung_scores())
      halving_.Passes(trial.number(), rung, score);
  }
}

absl::StatusOr<SweepDriver> SweepDriver::Create(SweepStore store, v1::Sweep sweep,
                                                const job::Sweep& plan) {
  *sweep.mutable_spec() = plan.spec;
  sweep.set_submitted_at(UnixSeconds());
  sweep.set_trials(static_cast<int>(plan.trials.size()));
  std::vector<v1::SweepTrial> trials(plan.trials.size());
  for (int i = 0; i < sweep.trials(); ++i) {
    trials[i].set_number(i + 1);
    trials[i].mutable_settings()->Assign(plan.trials[i].begin(), plan.trials[i].end());
    if (sweep.state() == v1::JOB_STATE_RUNNING) trials[i].set_state(v1::TRIAL_STATE_PENDING);
  }
  RETURN_IF_ERROR(store.Save(sweep, trials));
  return SweepDriver(store, std::move(sweep), std::move(trials));
}

absl::StatusOr<SweepDriver> SweepDriver::Open(SweepStore store, const std::string& id) {
  ASSIGN_OR_RETURN(v1::Sweep sweep, store.Find(id));
  ASSIGN_OR_RETURN(auto trials, store.Trials(id));
  SweepDriver driver(store, std::move(sweep), std::move(trials));
  // The last trial may have been submitted just before the restart.
  driver.changed_ = true;
  return driver;
}

absl::StatusOr<v1::SweepTrial*> SweepDriver::Unsubmitted(int trial) {
  if (trial < 1 || trial > sweep_.trials())
    return BadInput("trial: must be from 1 to ", sweep_.trials());
  if (sweep_.stopping())
    return absl::FailedPreconditionError("sweep " + sweep_.id() + " is ending");
  return trials_[trial - 1].state() == v1::TRIAL_STATE_UNSPECIFIED ? &trials_[trial - 1] : nullptr;
}

absl::Status SweepDriver::Submit(int trial, v1::JobRecord record) {
  ASSIGN_OR_RETURN(v1::SweepTrial* const open, Unsubmitted(trial));
  if (open == nullptr) return Store();
  v1::SweepTrial pending = *open;
  pending.set_state(v1::TRIAL_STATE_PENDING);
  *record.mutable_job()->mutable_trial() = TrialOf(sweep_, pending);
  RETURN_IF_ERROR(store_.Hold(sweep_.id(), pending, record));
  *open = std::move(pending);
  changed_ =
      std::ranges::count(trials_, v1::TRIAL_STATE_UNSPECIFIED, &v1::SweepTrial::state) == 0 ||
      changed_;
  return Store();
}

absl::Status SweepDriver::Fail(int trial, const std::string& error) {
  ASSIGN_OR_RETURN(v1::SweepTrial* const open, Unsubmitted(trial));
  if (open != nullptr) {
    open->set_error(Printable(error.substr(0, kMaxErrorBytes)));
    Move(*open, v1::TRIAL_STATE_FAILED);
  }
  return Store();
}

absl::Status SweepDriver::Stop(const v1::Failure& failure) {
  if (!sweep_.stopping() && !job::HasEnded(sweep_.state())) {
    sweep_.set_stopping(true);
    if (!failure.message().empty()) *sweep_.mutable_failure() = failure;
    for (v1::SweepTrial& trial : trials_) {
      if (trial.state() < v1::TRIAL_STATE_RUNNING) Move(trial, v1::TRIAL_STATE_CANCELLED);
    }
    changed_ = true;
  }
  return Store();
}

void SweepDriver::Move(v1::SweepTrial& trial, v1::TrialState state) {
  trial.set_state(state);
  running_.erase(trial.number());
  if (state == v1::TRIAL_STATE_RUNNING) running_.insert(trial.number());
  unstored_.insert(trial.number());
}

absl::Status SweepDriver::Advance(TrialRunner& runner, int parallel) {
  absl::Status status;
  for (const int number : std::set(running_)) status.Update(Follow(runner, trials_[number - 1]));
  for (; sweep_.state() == v1::JOB_STATE_RUNNING && std::ssize(running_) < parallel &&
         next_ < trials_.size();
       ++next_) {
    v1::SweepTrial& trial = trials_[next_];
    if (trial.state() != v1::TRIAL_STATE_PENDING) continue;
    const absl::Status started = runner.Start(sweep_, trial);
    if (absl::IsFailedPrecondition(started)) {
      trial.set_error(Printable(started.message()));
      Move(trial, v1::TRIAL_STATE_FAILED);
      continue;
    }
    status.Update(started);
    if (!started.ok()) break;
    Move(trial, v1::TRIAL_STATE_RUNNING);
    status.Update(Follow(runner, trial));
  }
  status.Update(Store());
  return status;
}

absl::Status SweepDriver::Follow(TrialRunner& runner, v1::SweepTrial& trial) {
  ASSIGN_OR_RETURN(const v1::Job job, runner.Look(sweep_, trial));
  if (trial.job().empty() && !job.id().empty()) {
    trial.set_job(job.id());
    unstored_.insert(trial.number());
  }
  // A job that somebody has cancelled did not fall behind, whatever its last evaluations were.
  const bool can_be_pruned = !job::HasEnded(job.state()) && !sweep_.stopping();
  const bool was_behind = trial.pruned_at_epoch() > 0;
  if (!job.id().empty() && job.state() != v1::JOB_STATE_QUEUED) {
    RETURN_IF_ERROR(CheckForPruning(runner, job, trial));
  }
  if (job::HasEnded(job.state())) {
    if (!was_behind || job.state() != v1::JOB_STATE_CANCELLED) trial.clear_pruned_at_epoch();
    // It may have gone on for a while after it fell behind.
    if (job.progress().has_eval() && job.state() == v1::JOB_STATE_SUCCEEDED) {
      ASSIGN_OR_RETURN(v1::EvaluationPoint result, ResultOf(runner, job, trial));
      *trial.mutable_evaluation() = std::move(result);
    }
    trial.set_error(Printable(job.failure().message().substr(0, kMaxErrorBytes)));
    Move(trial, EndOf(job, trial));
    return absl::OkStatus();
  }
  if (!was_behind && !can_be_pruned) trial.clear_pruned_at_epoch();
  const bool must_stop = sweep_.stopping() || trial.pruned_at_epoch() > 0 || job.out_of_time() ||
                         job::HasPausedItself(job);
  if (!must_stop || stopped_.contains(trial.number())) return absl::OkStatus();
  // So that a successor knows why it was stopped.
  RETURN_IF_ERROR(Store());
  RETURN_IF_ERROR(runner.Stop(trial));
  stopped_.insert(trial.number());
  return absl::OkStatus();
}

absl::Status SweepDriver::CheckForPruning(TrialRunner& runner, const v1::Job& job,
                                          v1::SweepTrial& trial) {
  if (trial.pruned_at_epoch() > 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto news, EvaluationsAfter(runner, job, trial.evaluation().steps()));
  for (const v1::EvaluationPoint& point : news.evaluations()) {
    *trial.mutable_evaluation() = point;
    unstored_.insert(trial.number());
    if (!sweep_.spec().has_metric())
      sweep_.mutable_spec()->set_metric(point.eval().metrics().contains("top1") ? "top1" : "loss");
    if (const absl::Status known = At("metric", CheckMetric(sweep_.spec().metric(), point.eval()));
        !known.ok()) {
      v1::Failure failure;
      failure.set_message(known.message());
      failure.set_bad_input(true);
      return Stop(failure);
    }
    const double score = job::ScoreOf(sweep_.spec(), point.eval());
    if (const int64_t rung = halving_.RungAt(point.epoch()); rung > 0)
      trial.mutable_rung_scores()->try_emplace(rung, score);
    if (halving_.Passes(trial.number(), point.epoch(), score) ||
        point.steps() == job.progress().total_steps())
      continue;
    // One that has run to its end meanwhile still takes no place on a higher rung.
    trial.set_pruned_at_epoch(point.epoch());
    break;
  }
  return absl::OkStatus();
}

absl::Status SweepDriver::Store() {
  if (!changed_ && unstored_.empty()) return absl::OkStatus();
  v1::Sweep next = sweep_;
  const auto having = [&](v1::TrialState state) {
    return static_cast<int>(std::ranges::count(trials_, state, &v1::SweepTrial::state));
  };
  next.set_ended_trials(static_cast<int>(std::ranges::count_if(trials_, HasEnded)));
  next.set_pruned_trials(having(v1::TRIAL_STATE_PRUNED));
  std::vector<v1::SweepTrial> trials;
  for (const int number : unstored_) {
    const v1::SweepTrial& trial = trials.emplace_back(trials_[number - 1]);
    if (trial.state() == v1::TRIAL_STATE_SUCCEEDED &&
        RankingKeyOf(next.spec(), trial) > RankingKeyOf(next.spec(), next.best()))
      *next.mutable_best() = trial;
  }
  if (having(v1::TRIAL_STATE_UNSPECIFIED) == 0) next.set_state(v1::JOB_STATE_RUNNING);
  if (next.ended_trials() == next.trials()) {
    const bool failed = next.has_failure() || (!next.stopping() && !next.has_best());
    next.set_state(failed            ? v1::JOB_STATE_FAILED
                   : next.stopping() ? v1::JOB_STATE_CANCELLED
                                     : v1::JOB_STATE_SUCCEEDED);
    next.set_finished_at(UnixSeconds());
    next.clear_stopping();
  }
  RETURN_IF_ERROR(store_.Save(next, trials));
  sweep_ = std::move(next);
  unstored_.clear();
  changed_ = false;
  return absl::OkStatus();
}

}  // namespace lockstep::history
