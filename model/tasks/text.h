#pragma once

#include "model/program.h"
#include "model/tasks/supervised.h"

namespace lockstep::model {

// Fails unless the job's task and length suit its model.
absl::Status CheckTextTask(const v1::JobSpec& spec);

// For a job on text: a causal language model, or a classifier with this many classes. Errors name
// the field of the job that is at fault.
absl::StatusOr<Program::Source> TextTask(const v1::JobSpec& spec, int64_t classes,
                                         const TaskMaker& task_for);

}  // namespace lockstep::model
