#pragma once

#include <cstdint>

#include "base/status.h"

namespace lockstep::cli {

enum class Exit : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2 };

// An error has not been printed yet. Nothing is on standard output then.
using Result = absl::StatusOr<Exit>;

}  // namespace lockstep::cli
