#pragma once

#include <cstdint>

#include "train/execute/model_state.h"
#include "train/setup.h"

// What a job takes, for those who place it.
namespace lockstep::train {

// The least memory in which a worker runs it: in one lane, and recomputing if that helps. The first
// does without the data, and takes LoRA's base for fp32 unless the job says otherwise.
absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Program& model);
absl::StatusOr<int64_t> WorkerBytes(const Setup& setup, BaseTypes base_types);
int64_t ServerBytes(const v1::JobSpec& spec, const model::Program& model);

// In bytes, without their headers.
struct FileSizes {
  int64_t weights = 0;
  int64_t checkpoint = 0;
};

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Program& model);

}  // namespace lockstep::train
