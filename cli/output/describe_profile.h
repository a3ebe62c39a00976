#pragma once

#include <string>

#include "cli/output/report.h"
#include "lockstep/v1/profile.pb.h"

namespace lockstep::cli {

std::string DescribeProfile(const v1::Profile& profile);
std::string DescribeReplay(const ReplayReport& report);
std::string DescribeVerification(const VerifyReport& report);

}  // namespace lockstep::cli
