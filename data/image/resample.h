#pragma once

#include <cstdint>

#include "data/image/rgb_image.h"

// Resizing with antialiasing, as Pillow and torchvision define it. Nothing outside the box counts.

namespace lockstep::data {

enum class Filter : uint8_t { kBilinear, kBicubic };

// `to` comes with its shape.
void Resample(const Image& from, const Box& box, Filter filter, Image& to);
// The result is in 0..1.
void Resample(const RgbImage& from, const Box& box, Filter filter, Image& to);

// Each pixel takes the value under its centre, as in torchvision's NEAREST_EXACT.
void ResampleMask(const Image& from, const Box& box, Image& to);

// All of it, in 0..1.
void ToImage(const RgbImage& from, Image& to);

}  // namespace lockstep::data
