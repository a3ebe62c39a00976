#pragma once

#include <functional>
#include <optional>

#include <absl/status/statusor.h>

#include "data/splits.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// A folder with x_train.npy and y_train.npy, and perhaps the same for `val` or `test`. Nothing if
// it has no x_train.npy. Samples are read when they are needed. `check` sees each file first.
absl::StatusOr<std::optional<Splits>> OpenNumpy(
    const v1::DataSpec& spec, const std::function<absl::Status(const Path&)>& check);

}  // namespace lockstep::data
