#pragma once

#include <cstdint>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// `step` counts from 0. A schedule spans the job's `epochs`, whatever its `max_steps`.
double LearningRate(const v1::JobSpec& spec, int64_t step, int64_t steps_per_epoch);

}  // namespace lockstep::job
