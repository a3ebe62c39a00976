#include "data/image/augment/warp.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/portable_math.h"

namespace lockstep::data {
namespace {

double Cosine(double degrees) {
  const double folded = std::abs(degrees);
  return portable::CosPi(std::abs(folded > 180 ? 360 - folded : folded) / 180);
}

// To even on a tie, as grid_sample does. The sum has no room for a fraction.
int64_t Nearest(double x) { return static_cast<int64_t>((x + 0x1.8p52) - 0x1.8p52); }

// Replaces each pixel by what `draw` makes of its source, in which pixels' centres are whole.
template <class Draw>
void Redraw(const Affine& source, Image& image, Image& spare, Draw draw) {
  const ImageShape shape = image.shape;
  spare.Resize(shape);
  float* pixel = spare.pixels.data();
  for (int64_t row = 0; row < shape.height; ++row) {
    const double y = static_cast<double>(row) + 0.5;
    const double row_x = source.x_by_y * y + source.x_shift - 0.5;
    const double row_y = source.y_by_y * y + source.y_shift - 0.5;
    for (int64_t column = 0; column < shape.width; ++column, pixel += shape.channels) {
      const double x = static_cast<double>(column) + 0.5;
      draw(source.x_by_x * x + row_x, source.y_by_x * x + row_y, pixel);
    }
  }
  std::swap(image, spare);
}

// Null outside the image.
const float* PixelAt(const Image& image, int64_t row, int64_t column) {
  const ImageShape& shape = image.shape;
  if (row < 0 || row >= shape.height || column < 0 || column >= shape.width) return nullptr;
  return &image.pixels[(row * shape.width + column) * shape.channels];
}

// kChannels is 0 for any number of them.
template <int64_t kChannels>
void WarpImage(const Affine& source, const Sampling& sampling, Image& image, Image& spare) {
  const auto channels = [&] { return kChannels > 0 ? kChannels : image.shape.channels; };
  const float fill = sampling.fill.value_or(0);
  if (!sampling.bilinear) {
    return Redraw(source, image, spare, [&](double x, double y, float* to) {
      const float* from = PixelAt(image, Nearest(y), Nearest(x));
      for (int64_t c = 0; c < channels(); ++c) to[c] = from != nullptr ? from[c] : fill;
    });
  }
  Redraw(source, image, spare, [&](double x, double y, float* __restrict to) {
    const int64_t left = Nearest(x - 0.5);
    const int64_t top = Nearest(y - 0.5);
    const auto across = static_cast<float>(x - static_cast<double>(left));
    const auto down = static_cast<float>(y - static_cast<double>(top));
    std::fill_n(to, channels(), 0.F);
    float inside = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const float* from = PixelAt(image, top + corner / 2, left + corner % 2);
      if (from == nullptr) continue;
      const float weight = (corner % 2 == 1 ? across : 1 - across) * (corner > 1 ? down : 1 - down);
      for (int64_t c = 0; c < channels(); ++c) to[c] += weight * from[c];
      inside += weight;
    }
    for (int64_t c = 0; sampling.fill && c < channels(); ++c)
      to[c] = (to[c] - fill) * inside + fill;
  });
}

}  // namespace

Affine Affine::Rotation(double degrees, const ImageShape& shape) {
  const double cosine = Cosine(degrees);
  const double sine = Cosine(degrees - 90);
  const double x = static_cast<double>(shape.width) / 2;
  const double y = static_cast<double>(shape.height) / 2;
  return {cosine, -sine, x - cosine * x + sine * y, sine, cosine, y - sine * x - cosine * y};
}

void Warp(const Affine& source, const Sampling& sampling, const Sample& sample) {
  const int64_t channels = sample.image.shape.channels;
  const auto warp = channels == 3 ? WarpImage<3> : channels == 1 ? WarpImage<1> : WarpImage<0>;
  warp(source, sampling, sample.image, sample.spare);
  if (sample.mask != nullptr)
    WarpImage<1>(source, {.fill = kIgnoredPixel}, *sample.mask, sample.spare);
}

}  // namespace lockstep::data
