#pragma once

#include <string_view>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {

// The keys in which two jobs may differ and still give the same weights. Every other key is taken
// to change the result, and so is any that is added.
std::vector<std::string_view> NotInResult(const v1::JobSpec& a, const v1::JobSpec& b);

}  // namespace lockstep::job
