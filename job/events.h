#pragma once

#include <string>
#include <string_view>

#include "lockstep/v1/job.pb.h"

// A job's history in words.

namespace lockstep::job {

std::string Percent(double fraction);
// "120/938".
std::string StepsOf(const v1::Progress& progress);
// How the latest steps went: their accuracy and their times.
std::string DescribeSteps(const v1::Progress& progress);

// "1,234 samples/s", or for text "1,234 tokens/s".
std::string SpeedOf(const v1::Progress& progress);

std::string DescribeEvent(const v1::JobEvent& event);
// The name of its field: "note", "output" and so on.
std::string_view KindOf(const v1::JobEvent& event);

}  // namespace lockstep::job
