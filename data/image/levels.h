#pragma once

#include <cstdint>
#include <span>

#include "data/dataset.h"

// The 256 values that a decoded byte can have, from 0 to 1.

namespace lockstep::data {

// One row, in which all channels of pixel i have level i.
Image AllLevels(int64_t channels);

// Writes each value's level. Returns whether every value has exactly the bits of that level.
bool ToLevels(std::span<const float> values, uint8_t* levels);

}  // namespace lockstep::data
