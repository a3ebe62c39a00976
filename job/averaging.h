#pragma once

#include <optional>

#include "lockstep/v1/job_spec.pb.h"
#include "ops/optim/moving_average.h"

namespace lockstep::job {

inline std::optional<ops::MovingAverage::Settings> AveragingOf(const v1::JobSpec& spec) {
  if (!spec.has_ema()) return std::nullopt;
  return ops::MovingAverage::Settings{spec.ema().decay(), spec.ema().warmup()};
}

}  // namespace lockstep::job
