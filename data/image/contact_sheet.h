#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>

#include "data/dataset.h"

namespace lockstep::data {

// A PNG file of images of one shape, in rows. Each channel is stretched to the range that it has in
// all of them, which undoes `normalize`. What is not finite is magenta.
absl::StatusOr<std::string> ContactSheet(std::span<const float> images, const ImageShape& shape);

using Rgb = std::array<uint8_t, 3>;

// A PNG file of at most 128 pixels a side: of one such image, or of any pixels.
absl::StatusOr<std::string> Thumbnail(std::span<const float> image, const ImageShape& shape);
absl::StatusOr<std::string> Thumbnail(const ImageShape& shape,
                                      const std::function<Rgb(int64_t pixel)>& colour_at);

}  // namespace lockstep::data
