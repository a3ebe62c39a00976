#pragma once

#include "lockstep/v1/job.pb.h"
#include "train/setup.h"

// The rules of early_stopping. Its state lies in a job's Progress.
namespace lockstep::train {

// After the evaluation that `progress` has, which is of its present steps.
void NoteImprovement(const Setup& setup, v1::Progress& progress);

// Whether the job ends at its present steps. `evaluated_at` is of its latest evaluation.
bool IsOutOfPatience(const Setup& setup, const v1::Progress& progress, int64_t evaluated_at);

}  // namespace lockstep::train
