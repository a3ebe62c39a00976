#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace lockstep {

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int64_t kMaxJsonValues = 2'000'000;

// Refuses untrusted JSON whose tree would be too deep to copy or too large to hold. It takes one
// pass, and leaves the syntax to the parser. A callback of nlohmann's parser cannot do this job:
// with one, parsing takes quadratic time in the number of sibling objects.
// So does an ordered object in its keys, for which there is `max_keys`.
absl::Status CheckJsonLimits(std::string_view text, int64_t max_keys = kMaxJsonValues);

}  // namespace lockstep
