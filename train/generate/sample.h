#pragma once

#include <optional>

#include "lockstep/v1/job.pb.h"
#include "train/execute/model_state.h"
#include "train/setup.h"

namespace lockstep::train {

// How the model, greedily, continues the first validation sample that has something to learn.
// Nothing unless the job is of a causal model, and wants that.
absl::StatusOr<std::optional<v1::Sample>> GenerateSample(const Setup& setup, ops::Backend& backend,
                                                         const ModelState& state);

}  // namespace lockstep::train
