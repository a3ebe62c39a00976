#pragma once

#include <array>

#include "lockstep/v1/job.pb.h"
#include "model/program.h"
#include "ops/optim/loss_scale.h"

namespace lockstep::train {

// The latest step's, as they lie in a program's state: the loss, the named metrics, and then the
// loss scaler.
struct StepMetrics {
  static StepMetrics In(const model::Program& program, const v1::Progress& progress);
  void PutInto(const model::Program& program, v1::Progress& progress) const;

  float loss() const { return words[0]; }
  ops::LossScaler ScalerOf(const model::Program& program) const;
  void SetScaler(const model::Program& program, const ops::LossScaler& scaler);

  std::array<float, model::Program::kMetricsRoom> words{};
};

}  // namespace lockstep::train
