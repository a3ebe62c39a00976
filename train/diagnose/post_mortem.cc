#include "train/diagnose/post_mortem.h"

#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>

#include "job/recipe.h"

namespace lockstep::train {
namespace {

// The other workers wait ten minutes for it.
constexpr std::chrono::minutes kTimeout(8);

std::string Sample(const std::vector<std::string>& names, size_t most) {
  const std::string few =
      absl::StrJoin(names.begin(), names.begin() + std::min(most, names.size()), ", ");
  return names.size() <= most ? few : absl::StrCat(few, " and ", names.size() - most, " more");
}

absl::StatusOr<bool> HoldsOnlyFinite(const model::StateTensor& tensor,
                                     const model::TensorReader& reader) {
  const absl::Status status =
      SourceOf(tensor, model::NonFinite::kRefuse, reader).write([](std::string_view) {
        return absl::OkStatus();
      });
  RETURN_IF_ERROR(absl::IsOutOfRange(status) ? absl::OkStatus() : status);
  return status.ok();
}

// Or "" if all is finite.
absl::StatusOr<std::string> FirstSpoilt(const model::Program& model, const TrainLoop& training) {
  for (const model::StateTensor& tensor : model.tensors()) {
    ASSIGN_OR_RETURN(const bool finite,
                     tensor.frozen ? true : HoldsOnlyFinite(tensor, training.state_reader()));
    if (!finite) return tensor.name;
  }
  for (const model::TensorReader& moment : training.moment_readers()) {
    for (const model::StateTensor& tensor : model.tensors()) {
      ASSIGN_OR_RETURN(const bool finite, tensor.trained ? HoldsOnlyFinite(tensor, moment) : true);
      if (!finite) return "the optimizer's moments";
    }
  }
  return "";
}

// For the step that follows the training's state, which left `spoilt` not finite.
absl::StatusOr<std::string> Blame(TrainLoop& training, Observer& observer,
                                  const std::string& spoilt) {
  ASSIGN_OR_RETURN(const Inspection found, training.InspectNextStep());
  const int64_t step = training.steps() + 1;
  if (!found.fault)
    return absl::StrCat("the first thing not finite was the update of ", spoilt, " in step ", step);
  const std::vector<std::string>& names = found.sample_names[found.fault->shard];
  observer.Note(
      absl::StrCat("shard ", found.fault->shard, " of step ", step, " holds ", Sample(names, 256)));
  return absl::StrCat("the first thing not finite was ",
                      Describe(found.outputs[found.fault->output]), " in step ", step, ", shard ",
                      found.fault->shard, " (", Sample(names, 3), ")");
}

// Takes the steps since the last checkpoint again, in search of the first that is not finite.
class Search {
 public:
  Search(const Setup& setup, TrainLoop& training, Observer& observer, std::stop_token stop)
      : setup_(setup), training_(training), observer_(observer), stop_(std::move(stop)) {}

  // Saves the last good state, and says what came after it.
  absl::StatusOr<std::string> Run() {
    const int64_t end = training_.diverged_at();
    const int64_t saved = training_.rewinds_to();
    // The fault is seldom much earlier than its symptom, and a check costs about a step.
    RETURN_IF_ERROR(training_.Rewind());
    RETURN_IF_ERROR(GoTo(end - kLastSteps));
    ASSIGN_OR_RETURN(std::string spoilt, FirstSpoilt(setup_.program, training_));
    if (training_.steps() > saved) {
      RETURN_IF_ERROR(spoilt.empty() ? training_.Mark() : training_.Rewind());
    }
    bool found = false;
    while (!found && training_.steps() < end) {
      ASSIGN_OR_RETURN(const StepMetrics metrics, Step());
      ASSIGN_OR_RETURN(spoilt, FirstSpoilt(setup_.program, training_));
      found = !spoilt.empty() || !std::isfinite(metrics.loss());
    }
    if (found) {
      const int64_t good = training_.steps() - 1;
      RETURN_IF_ERROR(training_.Rewind());
      RETURN_IF_ERROR(GoTo(good));
    }
    if (training_.steps() > setup_.batch_schedule.first_step()) {
      observer_.Note(absl::StrCat("saving the last good state, of step ", training_.steps()));
      training_.Save();
    }
    return found ? Blame(training_, observer_, spoilt.empty() ? "the loss" : spoilt) : "";
  }

 private:
  static constexpr int64_t kLastSteps = 4;

  absl::StatusOr<StepMetrics> Step() {
    if (stop_.stop_requested() || Now() > start_ + kTimeout) return absl::DeadlineExceededError("");
    return training_.StepAlone();
  }

  // Gives up as soon as the time is sure not to suffice.
  absl::Status GoTo(int64_t steps) {
    const int64_t from = training_.steps();
    for (const Instant begun = Now(); training_.steps() < steps;) {
      RETURN_IF_ERROR(Step().status());
      const Duration taken = Now() - begun;
      if (taken > std::chrono::seconds(5) &&
          taken / (training_.steps() - from) * (steps - from) > kTimeout)
        return absl::DeadlineExceededError("");
    }
    return absl::OkStatus();
  }

  const Setup& setup_;
  TrainLoop& training_;
  Observer& observer_;
  const std::stop_token stop_;
  const Instant start_ = Now();
};

}  // namespace

absl::Status PostMortem(const absl::Status& cause, const Setup& setup, TrainLoop& training,
                        Observer& observer, const std::stop_token& stop) {
  // Its steps would not come out as they did.
  if (job::IsAsynchronous(setup.spec) || setup.spec.sync().compression().kind() != "none")
    return cause;
  const std::string later =
      absl::StrCat("`lockstep replay --step ", training.diverged_at(), "` will find the cause");
  const std::string finding =
      training.can_rewind() ? Search(setup, training, observer, stop).Run().value_or(later) : later;
  return finding.empty() ? cause
                         : absl::Status(cause.code(), absl::StrCat(cause.message(), "; ", finding));
}

}  // namespace lockstep::train
