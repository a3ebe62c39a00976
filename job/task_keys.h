#pragma once

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

// The keys whose defaults, and whose sense, depend on the job's task and on its kind of data.
namespace lockstep::job {

// Before the defaults of the schema.
void FillTaskDefaults(v1::JobSpec& spec);

// Names the first key that does not apply.
absl::Status CheckTaskKeys(const v1::JobSpec& spec);

}  // namespace lockstep::job
