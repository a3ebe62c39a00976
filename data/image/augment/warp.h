#pragma once

#include <optional>

#include "data/image/augment/sample.h"

// torchvision's affine transforms, which keep an image's size.

namespace lockstep::data {

// Where a point of the result comes from. The top left pixel's centre is at (0.5, 0.5).
struct Affine {
  // Anticlockwise, about the middle, by at most a turn either way.
  static Affine Rotation(double degrees, const ImageShape& shape);

  double x_by_x = 1;
  double x_by_y = 0;
  double x_shift = 0;
  double y_by_x = 0;
  double y_by_y = 1;
  double y_shift = 0;
};

struct Sampling {
  bool bilinear = false;
  // For what lies outside the image. None gives 0 too, but torchvision blends it in differently.
  std::optional<float> fill;
};

// The mask takes the nearest pixel, and kIgnoredPixel from outside.
void Warp(const Affine& source, const Sampling& sampling, const Sample& sample);

}  // namespace lockstep::data
