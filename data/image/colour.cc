#include "data/image/colour.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace lockstep::data {
namespace {

float Grey(const Image& image, size_t at) {
  const float* pixel = &image.pixels[at];
  return image.shape.channels == 1 ? *pixel
                                   : 0.2989F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2];
}

float Blend(float factor, float value, float neutral) {
  return std::clamp(factor * value + (1 - factor) * neutral, 0.F, 1.F);
}

// Within 0..1, even for NaN, so that it can become an integer.
float Bounded(float value) { return value > 0 ? std::min(value, 1.F) : 0; }

// A whole number of pixels of 1 or 3 channels. Loops over such runs are vectorised.
constexpr size_t kRun = 48;
using Run = std::array<float, kRun>;

// Calls `body` with each value and its place in its run.
template <class Body>
void InRuns(Image& image, Body body) {
  for (size_t start = 0; start < image.pixels.size(); start += kRun) {
    float* run = &image.pixels[start];
    const size_t length = std::min(kRun, image.pixels.size() - start);
    for (size_t i = 0; i < length; ++i) body(run[i], i);
  }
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
  for (float& value : image.pixels) value = Blend(factor, value, 0);
}

void AdjustContrast(float factor, Image& image) {
  double sum = 0;
  for (size_t at = 0; at < image.pixels.size(); at += image.shape.channels) sum += Grey(image, at);
  const auto mean =
      static_cast<float>(sum / static_cast<double>(image.shape.height * image.shape.width));
  for (float& value : image.pixels) value = Blend(factor, value, mean);
}

void AdjustSaturation(float factor, Image& image) {
  for (size_t at = 0; image.shape.channels == 3 && at < image.pixels.size(); at += 3) {
    const float grey = Grey(image, at);
    for (size_t i = at; i < at + 3; ++i) image.pixels[i] = Blend(factor, image.pixels[i], grey);
  }
}

void AdjustSharpness(float factor, Image& image, Image& spare) {
  const auto [height, width, channels] = image.shape;
  if (height <= 2 || width <= 2) return;
  spare = image;
  const int64_t stride = width * channels;
  for (int64_t row = 1; row + 1 < height; ++row) {
    const float* __restrict from = &spare.pixels[row * stride];
    float* __restrict to = &image.pixels[row * stride];
    const auto three = [&](int64_t i) { return from[i - channels] + from[i] + from[i + channels]; };
    for (int64_t i = channels; i < stride - channels; ++i) {
      const float blurred = (three(i - stride) + three(i) + three(i + stride) + 4 * from[i]) / 13;
      to[i] = factor * from[i] + (1 - factor) * blurred;
    }
  }
  for (float& value : image.pixels) value = Bounded(value);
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

void Posterize(int bits, Image& image) {
  const int levels = 1 << bits;
  const auto scale = static_cast<float>(levels);
  for (float& value : image.pixels)
    value =
        static_cast<float>(std::min(static_cast<int>(Bounded(value) * scale), levels - 1)) / scale;
}

void Solarize(float threshold, Image& image) {
  for (float& value : image.pixels) {
    const float inverse = 1 - value;
    value = value >= threshold ? inverse : value;
  }
}

void AutoContrast(Image& image) {
  Run low;
  Run high;
  low.fill(INFINITY);
  high.fill(-INFINITY);
  InRuns(image, [&](float value, size_t i) {
    low[i] = std::min(low[i], value);
    high[i] = std::max(high[i], value);
  });
  const auto channels = static_cast<size_t>(image.shape.channels);
  for (size_t i = channels; i < kRun; ++i) {
    low[i % channels] = std::min(low[i % channels], low[i]);
    high[i % channels] = std::max(high[i % channels], high[i]);
  }
  Run start;
  Run span;
  for (size_t i = 0; i < kRun; ++i) {
    const bool is_flat = low[i % channels] == high[i % channels];
    start[i] = is_flat ? 0 : low[i % channels];
    span[i] = is_flat ? 1 : high[i % channels] - start[i];
  }
  InRuns(image, [&](float& value, size_t i) { value = Bounded((value - start[i]) / span[i]); });
}

void Equalize(Image& image) {
  const auto level_of = [](float value) { return static_cast<int>(Bounded(value) * 255.999F); };
  const auto channels = static_cast<size_t>(image.shape.channels);
  for (size_t channel = 0; channel < channels; ++channel) {
    std::array<int32_t, 256> counts = {};
    for (size_t i = channel; i < image.pixels.size(); i += channels)
      ++counts[level_of(image.pixels[i])];
    const int32_t brightest =
        *std::find_if(counts.rbegin(), counts.rend(), [](int32_t count) { return count > 0; });
    const int64_t step = (image.shape.height * image.shape.width - brightest) / 255;
    std::array<float, 256> values;
    int64_t darker = step / 2;
    for (int64_t level = 0; level < 256; darker += counts[level++])
      values[level] =
          static_cast<float>(step > 0 ? std::min<int64_t>(darker / step, 255) : level) / 255;
    for (size_t i = channel; i < image.pixels.size(); i += channels)
      image.pixels[i] = values[level_of(image.pixels[i])];
  }
}

}  // namespace lockstep::data
