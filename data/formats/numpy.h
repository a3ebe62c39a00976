#pragma once

#include <functional>
#include <optional>

#include <absl/status/statusor.h>

#include "data/progress.h"
#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// A folder with x_train.npy and y_train.npy, in any usual spelling or within .npz files, and
// perhaps the same for evaluation. Nothing if it has no such samples. Samples are read when they
// are needed. `check` sees each file first.
absl::StatusOr<std::optional<Splits>> OpenNumpy(
    const v1::JobSpec& job, const std::function<absl::Status(const Path&)>& check,
    const Progress& progress = Unwatched);

}  // namespace lockstep::data
