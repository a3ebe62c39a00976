#pragma once

#include <span>

#include "lockstep/v1/profile.pb.h"

namespace lockstep::telemetry {

// The steps and operators of aligned parts. It has no workers if none took a whole step.
v1::Profile Analyse(std::span<const v1::TracePart> parts);

}  // namespace lockstep::telemetry
