#include "train/metrics/step_metrics.h"

#include <algorithm>
#include <bit>

namespace lockstep::train {

StepMetrics StepMetrics::In(const model::Program& program, const v1::Progress& progress) {
  const auto single = [](auto value) { return static_cast<float>(value); };
  StepMetrics metrics = {{single(progress.train_loss())}};
  float* next = &metrics.words[1];
  for (const std::string& name : program.task().metric_names())
    *next++ = progress.train_metrics().contains(name)
                  ? single(program.task().MeanFor(progress.train_metrics().at(name)))
                  : 0;
  const v1::LossScale& scale = progress.loss_scale();
  metrics.SetScaler(
      program, {single(scale.scale()), single(scale.clean_steps()), single(scale.skipped_steps())});
  return metrics;
}

void StepMetrics::PutInto(const model::Program& program, v1::Progress& progress) const {
  progress.set_train_loss(loss());
  const float* next = &words[1];
  for (const std::string& name : program.task().metric_names())
    (*progress.mutable_train_metrics())[name] = program.task().MetricFrom(*next++);
  const ops::LossScaler scaler = ScalerOf(program);
  if (scaler.scale == 0) return;
  v1::LossScale& scale = *progress.mutable_loss_scale();
  scale.set_scale(scaler.scale);
  scale.set_clean_steps(static_cast<int64_t>(scaler.clean_steps));
  scale.set_skipped_steps(static_cast<int64_t>(scaler.skipped_steps));
}

ops::LossScaler StepMetrics::ScalerOf(const model::Program& program) const {
  const float* own = &words[program.scaler_offset() - program.metrics_offset()];
  return {own[0], own[1], own[2]};
}

void StepMetrics::SetScaler(const model::Program& program, const ops::LossScaler& scaler) {
  std::ranges::copy(std::bit_cast<std::array<float, ops::kLossScalerWords>>(scaler),
                    &words[program.scaler_offset() - program.metrics_offset()]);
}

}  // namespace lockstep::train
