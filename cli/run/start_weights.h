#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "base/file_bytes.h"
#include "lockstep/v1/job_spec.pb.h"
#include "model/tasks/tasks.h"

// Errors start with the job's field.
namespace lockstep::cli {

// The bytes that a job starts from, or none. `weights` may be empty. For model.onnx they are the
// converted file, with `weights` in place of its own; and what there is to warn of is printed once.
// For a job that `trains` from them, an ONNX file that would train wrongly is refused.
absl::StatusOr<FileBytes> ReadStartWeights(const v1::JobSpec& spec, const Path& weights,
                                           bool trains = false);

}  // namespace lockstep::cli
