#include "train/diagnose/post_mortem.h"

#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>

#include "job/recipe.h"

namespace lockstep::train {
namespace {

constexpr std::chrono::minutes kTimeout(2);

std::string Sample(const std::vector<std::string>& names, size_t most) {
  const std::string few =
      absl::StrJoin(names.begin(), names.begin() + std::min(most, names.size()), ", ");
  return names.size() <= most ? few : absl::StrCat(few, " and ", names.size() - most, " more");
}

std::string FirstSpoilt(const model::Program& model, std::span<const float> state) {
  for (const model::StateTensor& tensor : model.tensors()) {
    Statistics values;
    values.Add(state.subspan(tensor.offset, ops::Elements(tensor.shape)));
    if (values.not_finite > 0) return tensor.name;
  }
  return "the optimizer's moments";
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

// Moves `good` on to the last good state, and says what came after it.
absl::StatusOr<std::string> Search(const model::Program& model, TrainLoop& training,
                                   Observer& observer, Checkpoint& good) {
  const int64_t end = training.diverged_at();
  RETURN_IF_ERROR(training.Rewind(good));
  for (const Instant deadline = Now() + kTimeout; training.steps() < end;) {
    if (Now() > deadline)
      return absl::StrCat("`lockstep replay --step ", end, "` will find the cause");
    ASSIGN_OR_RETURN(const StepMetrics metrics, training.StepAlone());
    ASSIGN_OR_RETURN(Checkpoint next, training.Snapshot());
    if (!std::isfinite(metrics.loss()) || !next.IsFinite()) {
      RETURN_IF_ERROR(training.Rewind(good));
      return Blame(training, observer, FirstSpoilt(model, next.weights.state));
    }
    good = std::move(next);
  }
  return "";
}

}  // namespace

absl::Status PostMortem(const absl::Status& cause, const Setup& setup, TrainLoop& training,
                        Observer& observer) {
  std::string message(cause.message());
  if (std::optional<Checkpoint> good = training.TakeLastGoodState()) {
    // Otherwise the steps would not come out as they did.
    if (!job::IsAsynchronous(setup.spec) && setup.spec.sync().compression().kind() == "none") {
      const std::string finding = Search(setup.program, training, observer, *good).value_or("");
      if (!finding.empty()) absl::StrAppend(&message, "; ", finding);
    }
    if (const int64_t steps = good->manifest.progress().steps();
        steps > setup.batch_schedule.first_step()) {
      observer.Note(absl::StrCat("saving the last good state, of step ", steps));
      observer.OnCheckpoint(*std::move(good));
    }
  }
  return {cause.code(), message};
}

}  // namespace lockstep::train
