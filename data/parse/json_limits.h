#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace lockstep::data {

// For JSON from outside, before it is parsed. nlohmann recurses to copy or print a value, and an
// ordered object takes quadratic time in its keys. Syntax errors are left to the parser.
absl::Status CheckJsonLimits(std::string_view text, int64_t max_keys);

}  // namespace lockstep::data
