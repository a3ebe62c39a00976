#include "train/metrics/early_stopping.h"

#include "job/metrics.h"

namespace lockstep::train {

void NoteImprovement(const Setup& setup, v1::Progress& progress) {
  const v1::EarlyStopping& rule = setup.spec.early_stopping();
  if (!rule.has_patience() || !setup.batch_schedule.EvaluatesOnScheduleAt(progress.steps())) return;
  const double score = job::Objective::Parse(rule.monitor()).value().ScoreOf(progress.eval());
  if (progress.improved_at() == 0 || score > progress.improved_to() + rule.min_delta()) {
    progress.set_improved_at(progress.steps());
    progress.set_improved_to(score);
  }
  progress.set_stopped_early(IsOutOfPatience(setup, progress, progress.steps()));
}

bool IsOutOfPatience(const Setup& setup, const v1::Progress& progress, int64_t evaluated_at) {
  const int64_t patience = setup.spec.early_stopping().patience();
  return patience > 0 && progress.improved_at() > 0 && evaluated_at == progress.steps() &&
         evaluated_at < setup.batch_schedule.steps() &&
         evaluated_at - progress.improved_at() >= patience * setup.batch_schedule.eval_period();
}

}  // namespace lockstep::train
