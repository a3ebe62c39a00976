#include "data/image/levels.h"

#include <bit>

namespace lockstep::data {
namespace {

float ValueOfLevel(int32_t level) { return static_cast<float>(level) / 255; }

}  // namespace

Image AllLevels(int64_t channels) {
  Image image;
  image.Resize({1, 256, channels});
  for (int64_t i = 0; i < image.shape.floats(); ++i)
    image.pixels[i] = ValueOfLevel(static_cast<int32_t>(i / channels));
  return image;
}

bool ToLevels(std::span<const float> values, uint8_t* levels) {
  int32_t differing = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    // The sum has no room for a fraction. Unlike a cast, this is defined for any value.
    const int32_t level = std::bit_cast<int32_t>(values[i] * 255 + 0x1p23F) & 255;
    differing |= std::bit_cast<int32_t>(ValueOfLevel(level)) ^ std::bit_cast<int32_t>(values[i]);
    levels[i] = static_cast<uint8_t>(level);
  }
  return differing == 0;
}

}  // namespace lockstep::data
