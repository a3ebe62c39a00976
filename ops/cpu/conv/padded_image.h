#pragma once

#include <cstdint>
#include <vector>

#include "ops/core/window.h"

namespace lockstep::ops::cpu {

// One input image of a convolution with its zero border written out, so that inner loops need no
// bounds. Without padding the image is used where it lies.
class PaddedImage {
 public:
  explicit PaddedImage(const Geometry& geometry);

  // The scratch memory that the functions below need.
  int64_t scratch_floats() const;
  int64_t row_stride() const { return row_stride_; }
  // A window is kernel.height runs of this many floats, row_stride() apart.
  int64_t run_length() const { return g_.window.kernel.width * g_.input_channels; }
  // Where each output pixel's window starts.
  const std::vector<int32_t>& windows() const { return windows_; }

  const float* Pad(const float* image, float* scratch) const;

  // For building a gradient: Clear gives zeros to add into, and Unpad leaves the result in `image`.
  float* Clear(float* image, float* scratch) const;
  void Unpad(const float* padded, float* image) const;

 private:
  bool has_border() const { return g_.window.padding != Extent{0, 0}; }
  int64_t size() const { return g_.window.Padded(g_.input).height * row_stride_; }
  int64_t InteriorRow(int64_t row) const;

  Geometry g_;
  int64_t row_stride_;
  std::vector<int32_t> windows_;
};

}  // namespace lockstep::ops::cpu
