#include "data/image/contact_sheet.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

namespace lockstep::data {
namespace {

constexpr int64_t kGap = 2;

using Colour = std::array<uint8_t, 3>;

class Palette {
 public:
  Palette(std::span<const float> images, int64_t channels)
      : channels_(channels),
        low_(channels, std::numeric_limits<double>::max()),
        high_(channels, std::numeric_limits<double>::lowest()) {
    for (size_t i = 0; i < images.size(); ++i) {
      if (!std::isfinite(images[i])) continue;
      low_[i % channels] = std::min<double>(low_[i % channels], images[i]);
      high_[i % channels] = std::max<double>(high_[i % channels], images[i]);
    }
  }

  Colour Of(const float* pixel) const {
    Colour colour{};
    for (int64_t i = 0; i < 3; ++i) {
      const int64_t c = channels_ >= 3 ? i : 0;
      if (!std::isfinite(pixel[c])) return {255, 0, 255};
      const double level = high_[c] > low_[c] ? (pixel[c] - low_[c]) / (high_[c] - low_[c]) : 0;
      colour[i] = static_cast<uint8_t>(std::lround(255 * level));
    }
    return colour;
  }

 private:
  int64_t channels_;
  std::vector<double> low_;
  std::vector<double> high_;
};

}  // namespace

absl::StatusOr<std::string> ContactSheet(std::span<const float> images, const ImageShape& shape) {
  const int64_t count = std::ssize(images) / shape.floats();
  const auto columns = static_cast<int64_t>(std::ceil(std::sqrt(count)));
  const int64_t width = kGap + columns * (shape.width + kGap);
  const int64_t height = kGap + CeilDiv(count, columns) * (shape.height + kGap);
  std::vector<Colour> sheet(width * height, {128, 128, 128});
  const Palette palette(images, shape.channels);
  const float* pixel = images.data();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t top = kGap + i / columns * (shape.height + kGap);
    const int64_t left = kGap + i % columns * (shape.width + kGap);
    for (int64_t at = 0; at < shape.height * shape.width; ++at, pixel += shape.channels) {
      sheet[(top + at / shape.width) * width + left + at % shape.width] = palette.Of(pixel);
    }
  }

  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = static_cast<uint32_t>(width),
                     .height = static_cast<uint32_t>(height),
                     .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, 0);
  if (png_image_write_to_memory(&image, file.data(), &size, 0, sheet.data(), 0, nullptr) == 0) {
    return absl::InternalError(absl::StrCat("cannot draw the batch: ", image.message));
  }
  file.resize(size);
  return file;
}

}  // namespace lockstep::data
