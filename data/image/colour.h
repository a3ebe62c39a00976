#pragma once

#include "data/dataset.h"

// torchvision's colour adjustments, for images of 1 or 3 channels in 0..1.

namespace lockstep::data {

void ToGrey(const Image& from, int64_t channels, Image& to);

// A factor of 1 changes nothing.
void AdjustBrightness(float factor, Image& image);
void AdjustContrast(float factor, Image& image);
void AdjustSaturation(float factor, Image& image);
// `spare` is working memory.
void AdjustSharpness(float factor, Image& image, Image& spare);
// In whole turns.
void AdjustHue(float turn, Image& image);

// Keeps that many of each value's highest bits.
void Posterize(int bits, Image& image);
// Inverts the values from `threshold` up.
void Solarize(float threshold, Image& image);
// Stretches each channel to all of 0..1.
void AutoContrast(Image& image);
// Flattens each channel's histogram of 256 levels.
void Equalize(Image& image);

}  // namespace lockstep::data
