#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/dataset.h"

namespace lockstep::data {

// The bytes of a file. The pixels have 1 or 3 channels.
absl::StatusOr<std::string> EncodePng(std::span<const uint8_t> pixels, const ImageShape& shape);

}  // namespace lockstep::data
