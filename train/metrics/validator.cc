#include "train/metrics/validator.h"

#include <cmath>
#include <utility>

#include "job/recipe.h"
#include "train/generate/sample.h"
#include "train/metrics/skips.h"

namespace lockstep::train {

Validator::Validator(const Setup& setup, TrainState& state, Observer& observer)
    : setup_(setup),
      state_(state),
      observer_(observer),
      confusion_(setup),
      examples_(setup),
      evaluator_(setup, state.lanes(), [this](int64_t index, float, auto outputs) {
        confusion_.Add(index, outputs);
        return examples_.Add(index, outputs);
      }) {}

absl::Status Validator::EvaluateIfDue(const Generation& generation) {
  if (generation.only_save || !setup_.batch_schedule.EvaluatesAt(state_.steps()) ||
      state_.tracker().evaluated_at() == state_.steps()) {
    return absl::OkStatus();
  }
  const Stopwatch span({Activity::kEvaluation, "evaluate"});
  const ops::MovingAverage* average = state_.optimizer().average();
  if (average == nullptr) return Evaluate(generation);
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(state_.steps()));
  }
  RETURN_IF_ERROR(average->Swap());
  // Whatever becomes of it, training must find its own weights again.
  absl::Status status = Evaluate(generation);
  RETURN_IF_ERROR(average->Swap());
  return status;
}

absl::Status Validator::Evaluate(const Generation& generation) {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  const int64_t own_batches = generation.rank_info.EvalBatches(batch_schedule).size();
  const bool shows =
      generation.rank_info.rank == 0 && job::IsTracked(setup_.spec) && own_batches > 0;
  examples_.Start({0, shows ? batch_schedule.EvalBatch(own_batches - 1).end : 0});
  confusion_.Clear();
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   evaluator_.Run(generation.rank_info, generation.exchange, generation.stop));
  ASSIGN_OR_RETURN(const auto skipped,
                   ShareSkippedImages(setup_, generation.rank_info, generation.exchange));
  if (std::ssize(skipped) > state_.tracker().progress().skipped_images())
    observer_.Note(DescribeSkippedImages(setup_, skipped));
  state_.tracker().CountSkipped(std::ssize(skipped));
  ASSIGN_OR_RETURN(auto confusion, confusion_.Total(generation.rank_info, generation.exchange));
  v1::JobDetails details;
  if (confusion) (*details.mutable_confusion() = *std::move(confusion)).set_steps(state_.steps());
  if (!examples_.predictions().samples().empty())
    (*details.mutable_predictions() = std::move(examples_.predictions())).set_steps(state_.steps());
  if (details.ByteSizeLong() > 0 && std::isfinite(evaluation.loss())) observer_.OnDetails(details);
  if (generation.rank_info.rank == 0 && std::isfinite(evaluation.loss())) {
    RETURN_IF_ERROR(ShowSample());
  }
  return state_.tracker().AfterEvaluation(evaluation);
}

absl::Status Validator::ShowSample() {
  ASSIGN_OR_RETURN(const std::optional<v1::Sample> sample,
                   GenerateSample(setup_, state_.lanes().backend(), state_.lanes().model_state()));
  if (!sample) return absl::OkStatus();
  v1::JobEvent event;
  (*event.mutable_sample() = *sample).set_steps(state_.steps());
  observer_.OnEvent(event);
  return absl::OkStatus();
}

}  // namespace lockstep::train
