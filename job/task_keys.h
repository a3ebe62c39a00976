#pragma once

#include <cstdint>

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

// The keys whose defaults, and whose sense, depend on the job's task and on its kind of data.
namespace lockstep::job {

// Before the defaults of the schema.
void FillTaskDefaults(v1::JobSpec& spec);

// Names the first key that does not apply.
absl::Status CheckTaskKeys(const v1::JobSpec& spec);

// What the job's data has columns of. All but kNone include a column of labels.
enum class Columns : uint8_t { kNone, kLabels, kImages, kFeatures };

// Names the first key that is for other columns.
absl::Status CheckColumnKeys(const v1::DataSpec& data, Columns columns);

}  // namespace lockstep::job
