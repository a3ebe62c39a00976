#include "data/image/contact_sheet.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "data/formats/png_writer.h"

namespace lockstep::data {
namespace {

constexpr int64_t kGap = 2;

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

  Rgb Of(const float* pixel) const {
    Rgb colour{};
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
  std::vector<Rgb> sheet(width * height, {128, 128, 128});
  const Palette palette(images, shape.channels);
  const float* pixel = images.data();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t top = kGap + i / columns * (shape.height + kGap);
    const int64_t left = kGap + i % columns * (shape.width + kGap);
    for (int64_t at = 0; at < shape.height * shape.width; ++at, pixel += shape.channels) {
      sheet[(top + at / shape.width) * width + left + at % shape.width] = palette.Of(pixel);
    }
  }

  return EncodePng({sheet[0].data(), 3 * sheet.size()}, {height, width, 3});
}

absl::StatusOr<std::string> Thumbnail(const ImageShape& shape,
                                      const std::function<Rgb(int64_t pixel)>& colour_at) {
  constexpr int64_t kLongestSide = 128;
  const int64_t step = CeilDiv(std::max(shape.height, shape.width), kLongestSide);
  std::vector<Rgb> small;
  for (int64_t row = 0; row < shape.height; row += step) {
    for (int64_t column = 0; column < shape.width; column += step)
      small.push_back(colour_at(row * shape.width + column));
  }
  return EncodePng({small[0].data(), 3 * small.size()},
                   {CeilDiv(shape.height, step), CeilDiv(shape.width, step), 3});
}

absl::StatusOr<std::string> Thumbnail(std::span<const float> image, const ImageShape& shape) {
  const Palette palette(image, shape.channels);
  return Thumbnail(shape,
                   [&](int64_t pixel) { return palette.Of(&image[pixel * shape.channels]); });
}

}  // namespace lockstep::data
