#include "train/diagnose/post_mortem.h"

#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>

#include "job/recipe.h"

namespace lockstep::train {
namespace {

// The other workers wait ten minutes for it.
constexpr std::chrono::minutes kTimeout(8);

std::string FirstNames(const std::vector<std::string>& names, size_t most) {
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

// Names the first tensor that is not finite, or gives "".
absl::StatusOr<std::string> FirstNonFinite(const model::Program& model, const TrainLoop& loop) {
  for (const model::StateTensor& tensor : model.tensors()) {
    ASSIGN_OR_RETURN(const bool finite,
                     tensor.frozen ? true : HoldsOnlyFinite(tensor, loop.state().state_reader()));
    if (!finite) return tensor.name;
  }
  for (const model::TensorReader& moment : loop.state().moment_readers()) {
    for (const model::StateTensor& tensor : model.tensors()) {
      ASSIGN_OR_RETURN(const bool finite, tensor.trained ? HoldsOnlyFinite(tensor, moment) : true);
      if (!finite) return "the optimizer's moments";
    }
  }
  return "";
}

// For the step that follows the training's state, which left `spoilt` not finite.
absl::StatusOr<std::string> DescribeFault(TrainLoop& loop, Observer& observer,
                                          const std::string& non_finite) {
  ASSIGN_OR_RETURN(const Inspection found, loop.InspectNextStep());
  const int64_t step = loop.steps() + 1;
  if (!found.fault)
    return absl::StrCat("the first thing not finite was the update of ", non_finite, " in step ",
                        step);
  const std::vector<std::string>& names = found.sample_names[found.fault->shard];
  observer.Note(absl::StrCat("shard ", found.fault->shard, " of step ", step, " holds ",
                             FirstNames(names, 256)));
  return absl::StrCat("the first thing not finite was ",
                      Describe(found.outputs[found.fault->output]), " in step ", step, ", shard ",
                      found.fault->shard, " (", FirstNames(names, 3), ")");
}

// Takes the steps since the last checkpoint again, in search of the first that is not finite.
class DivergenceSearch {
 public:
  DivergenceSearch(const Setup& setup, TrainLoop& loop, Observer& observer, std::stop_token stop)
      : setup_(setup), loop_(loop), observer_(observer), stop_(std::move(stop)) {}

  // Saves the last good state, and says what came after it.
  absl::StatusOr<std::string> Run() {
    const int64_t end = loop_.diverged_at();
    const int64_t saved = loop_.state().rewinds_to();
    // The fault is seldom much earlier than its symptom, and a check costs about a step.
    RETURN_IF_ERROR(loop_.Rewind());
    RETURN_IF_ERROR(GoTo(end - kLastSteps));
    ASSIGN_OR_RETURN(std::string non_finite, FirstNonFinite(setup_.program, loop_));
    if (loop_.steps() > saved) {
      RETURN_IF_ERROR(non_finite.empty() ? loop_.checkpointer().Mark() : loop_.Rewind());
    }
    bool found = false;
    while (!found && loop_.steps() < end) {
      ASSIGN_OR_RETURN(const StepMetrics metrics, Step());
      ASSIGN_OR_RETURN(non_finite, FirstNonFinite(setup_.program, loop_));
      found = !non_finite.empty() || !std::isfinite(metrics.loss());
    }
    if (found) {
      const int64_t good = loop_.steps() - 1;
      RETURN_IF_ERROR(loop_.Rewind());
      RETURN_IF_ERROR(GoTo(good));
    }
    if (loop_.steps() > setup_.batch_schedule.first_step()) {
      observer_.Note(absl::StrCat("saving the last good state, of step ", loop_.steps()));
      loop_.checkpointer().SaveWhole();
    }
    return found ? DescribeFault(loop_, observer_, non_finite.empty() ? "the loss" : non_finite)
                 : "";
  }

 private:
  static constexpr int64_t kLastSteps = 4;

  absl::StatusOr<StepMetrics> Step() {
    if (stop_.stop_requested() || Now() > start_ + kTimeout) return absl::DeadlineExceededError("");
    return loop_.StepAlone();
  }

  // Gives up as soon as the time is sure not to suffice.
  absl::Status GoTo(int64_t steps) {
    const int64_t from = loop_.steps();
    for (const Instant begun = Now(); loop_.steps() < steps;) {
      RETURN_IF_ERROR(Step().status());
      const Duration taken = Now() - begun;
      if (taken > std::chrono::seconds(5) &&
          taken / (loop_.steps() - from) * (steps - from) > kTimeout)
        return absl::DeadlineExceededError("");
    }
    return absl::OkStatus();
  }

  const Setup& setup_;
  TrainLoop& loop_;
  Observer& observer_;
  const std::stop_token stop_;
  const Instant start_ = Now();
};

}  // namespace

absl::Status PostMortem(const absl::Status& cause, const Setup& setup, TrainLoop& loop,
                        Observer& observer, const std::stop_token& stop) {
  // Its steps would not come out as they did.
  if (job::IsAsynchronous(setup.spec) || setup.spec.sync().compression().kind() != "none")
    return cause;
  const std::string later =
      absl::StrCat("`lockstep replay --step ", loop.diverged_at(), "` will find the cause");
  const std::string finding =
      loop.state().can_rewind()
          ? DivergenceSearch(setup, loop, observer, stop).Run().value_or(later)
          : later;
  return finding.empty() ? cause
                         : absl::Status(cause.code(), absl::StrCat(cause.message(), "; ", finding));
}

}  // namespace lockstep::train
