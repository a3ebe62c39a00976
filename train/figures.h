#pragma once

#include <cstdint>

#include "lockstep/v1/job.pb.h"
#include "ops/loss_scale.h"
#include "ops/sample_score.h"

namespace lockstep::train {

// As they lie in a model's state.
struct Figures : ops::StepFigures {
  static Figures In(const v1::Progress& progress) {
    const auto single = [](auto value) { return static_cast<float>(value); };
    const v1::LossScale& scale = progress.loss_scale();
    return {{single(progress.train_loss()), single(progress.train_top1()),
             single(progress.train_top5())},
            {single(scale.scale()), single(scale.clean_steps()), single(scale.skipped_steps())}};
  }

  void PutInto(v1::Progress& progress) const {
    progress.set_train_loss(loss);
    progress.set_train_top1(top1);
    progress.set_train_top5(top5);
    if (scaler.scale == 0) return;
    v1::LossScale& scale = *progress.mutable_loss_scale();
    scale.set_scale(scaler.scale);
    scale.set_clean_steps(static_cast<int64_t>(scaler.clean_steps));
    scale.set_skipped_steps(static_cast<int64_t>(scaler.skipped_steps));
  }

  ops::LossScaler scaler;
};

}  // namespace lockstep::train
