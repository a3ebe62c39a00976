#include "data/image/colour.h"

#include <algorithm>
#include <cmath>

namespace lockstep::data {
namespace {

float Grey(const Image& image, size_t at) {
  const float* pixel = &image.pixels[at];
  return image.shape.channels == 1 ? *pixel
                                   : 0.2989F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2];
}

float SparseMatMul(float factor, float value, float neutral) {
  return std::clamp(factor * value + (1 - factor) * neutral, 0.F, 1.F);
}

}  // namespace

void ToGrey(const Image& from, int64_t channels, Image& to) {
  to.Resize({from.shape.height, from.shape.width, channels});
  auto out = to.pixels.begin();
  for (size_t at = 0; at < from.pixels.size(); at += from.shape.channels) {
    out = std::fill_n(out, channels, Grey(from, at));
  }
}

void AdjustBrightness(float factor, Image& image) {
  for (float& value : image.pixels) value = SparseMatMul(factor, value, 0);
}

void AdjustContrast(float factor, Image& image) {
  double sum = 0;
  for (size_t at = 0; at < image.pixels.size(); at += image.shape.channels) sum += Grey(image, at);
  const auto mean =
      static_cast<float>(sum / static_cast<double>(image.shape.height * image.shape.width));
  for (float& value : image.pixels) value = SparseMatMul(factor, value, mean);
}

void AdjustSaturation(float factor, Image& image) {
  for (size_t at = 0; image.shape.channels == 3 && at < image.pixels.size(); at += 3) {
    const float grey = Grey(image, at);
    for (size_t i = at; i < at + 3; ++i)
      image.pixels[i] = SparseMatMul(factor, image.pixels[i], grey);
  }
}

void AdjustHue(float turn, Image& image) {
  for (size_t at = 0; image.shape.channels == 3 && at < image.pixels.size(); at += 3) {
    float* rgb = &image.pixels[at];
    const float* brightest = std::max_element(rgb, rgb + 3);
    const float value = *brightest;
    const float chroma = value - *std::min_element(rgb, rgb + 3);
    if (chroma == 0) continue;
    const auto index = brightest - rgb;
    // In sixths of a turn.
    const float hue = static_cast<float>(2 * index) +
                      (rgb[(index + 1) % 3] - rgb[(index + 2) % 3]) / chroma + 6 * turn;
    for (int channel = 0; channel < 3; ++channel) {
      float phase = hue + static_cast<float>(11 - 2 * channel);
      while (phase >= 6) phase -= 6;
      rgb[channel] = value - chroma * std::clamp(std::min(phase, 4 - phase), 0.F, 1.F);
    }
  }
}

}  // namespace lockstep::data
