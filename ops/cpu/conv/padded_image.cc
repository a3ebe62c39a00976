#include "ops/cpu/conv/padded_image.h"

#include <algorithm>

#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

PaddedImage::PaddedImage(const Geometry& geometry)
    : g_(geometry), row_stride_(g_.window.Padded(g_.input).width * g_.input_channels) {
  const Extent stride = g_.window.stride;
  for (int64_t row = 0; row < g_.output.height; ++row) {
    for (int64_t column = 0; column < g_.output.width; ++column) {
      windows_.push_back(static_cast<int32_t>(row * stride.height * row_stride_ +
                                              column * stride.width * g_.input_channels));
    }
  }
}

int64_t PaddedImage::scratch_floats() const {
  return has_border() ? RoundUpToCacheLine(size()) : 0;
}

int64_t PaddedImage::InteriorRow(int64_t row) const {
  const Extent padding = g_.window.padding;
  return (row + padding.height) * row_stride_ + padding.width * g_.input_channels;
}

const float* PaddedImage::Pad(const float* image, float* scratch) const {
  if (!has_border()) return image;
  const int64_t length = g_.input.width * g_.input_channels;
  float* written = scratch;
  for (int64_t row = 0; row < g_.input.height; ++row) {
    std::fill(written, scratch + InteriorRow(row), 0);
    written = std::copy_n(image + row * length, length, scratch + InteriorRow(row));
  }
  std::fill(written, scratch + size(), 0);
  return scratch;
}

float* PaddedImage::Clear(float* image, float* scratch) const {
  float* padded = has_border() ? scratch : image;
  std::fill_n(padded, size(), 0);
  return padded;
}

void PaddedImage::Unpad(const float* padded, float* image) const {
  if (!has_border()) return;
  const int64_t length = g_.input.width * g_.input_channels;
  for (int64_t row = 0; row < g_.input.height; ++row) {
    std::copy_n(padded + InteriorRow(row), length, image + row * length);
  }
}

}  // namespace lockstep::ops::cpu
