#pragma once

#include "base/status.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// Fills in every default, and checks all that can be checked without the data. The rest of lockstep
// takes only completed jobs. Completing one again changes nothing.
absl::Status Complete(v1::JobSpec& spec);

// As much of that as the rules of any message's fields say.
absl::Status ApplyRules(google::protobuf::Message& message);

}  // namespace lockstep::job
