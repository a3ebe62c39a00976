#pragma once

#include <cstdint>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

enum class Task : uint8_t { kClassification, kMultiLabel, kRegression, kSegmentation, kCausalLm };

inline Task TaskOf(const v1::JobSpec& spec) {
  if (spec.task() == "multi_label") return Task::kMultiLabel;
  if (spec.task() == "regression") return Task::kRegression;
  if (spec.task() == "segmentation") return Task::kSegmentation;
  return spec.task() == "causal_lm" ? Task::kCausalLm : Task::kClassification;
}

// Whether a sample has a row of numbers to learn.
inline bool LearnsTargets(Task task) {
  return task == Task::kMultiLabel || task == Task::kRegression;
}

}  // namespace lockstep::job
