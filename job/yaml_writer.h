#pragma once

#include <string>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// A job file that reads back as `spec`.
std::string ToYaml(const v1::JobSpec& spec);

// As an item of a list in a job file, such as `center_crop: {size: [224]}`.
std::string ToYamlLine(const v1::Transform& transform);

}  // namespace lockstep::job
