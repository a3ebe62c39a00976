#pragma once

#include <string>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// A job file that reads back as `spec`.
std::string ToYaml(const v1::JobSpec& spec);

}  // namespace lockstep::job
