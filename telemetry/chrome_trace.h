#pragma once

#include <span>
#include <string>

#include "lockstep/v1/profile.pb.h"

namespace lockstep::telemetry {

// Aligned parts in the JSON format of Chrome's and Perfetto's viewers.
std::string ChromeTrace(std::span<const v1::TracePart> parts);

}  // namespace lockstep::telemetry
