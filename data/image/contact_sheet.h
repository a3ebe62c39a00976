#pragma once

#include <span>
#include <string>

#include "data/dataset.h"

namespace lockstep::data {

// A PNG file of images of one shape, in rows. Each channel is stretched to the range that it has in
// all of them, which undoes `normalize`. What is not finite is magenta.
absl::StatusOr<std::string> ContactSheet(std::span<const float> images, const ImageShape& shape);

}  // namespace lockstep::data
