#pragma once

#include <string_view>

#include "base/status.h"
#include "lockstep/v1/program.pb.h"

namespace lockstep::model::captured {

// Refuses a serialised program that would take too much memory to parse.
absl::Status CheckBeforeParsing(std::string_view bytes);

// Checks a program's names, and the limits that do not depend on a shard's shape.
absl::Status Validate(const v1::CapturedProgram& program);

}  // namespace lockstep::model::captured
