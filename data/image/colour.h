#pragma once

#include "data/dataset.h"

// torchvision's colour adjustments, for images of 1 or 3 channels in 0..1.

namespace lockstep::data {

void ToGrey(const Image& from, int64_t channels, Image& to);

// A factor of 1 changes nothing.
void AdjustBrightness(float factor, Image& image);
void AdjustContrast(float factor, Image& image);
void AdjustSaturation(float factor, Image& image);
// In whole turns.
void AdjustHue(float turn, Image& image);

}  // namespace lockstep::data
