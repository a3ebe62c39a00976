#pragma once

#include <cstdint>

#include "model/model.h"

// The least memory that a job takes, without knowing the device. Kernels' workspaces come on top.
namespace lockstep::train {

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Model& model);
int64_t ServerBytes(const v1::JobSpec& spec, const model::Model& model);

}  // namespace lockstep::train
