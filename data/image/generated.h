#pragma once

#include <memory>

#include "data/dataset.h"

// Data sets that are computed rather than read. Each sample is a pure function of its number, and
// `first` keeps a validation set apart from its training set.

namespace lockstep::data {

// Noise around a fixed pattern for each class, so there is something to learn.
std::unique_ptr<Dataset> NewSynthetic(const ImageShape& shape, int64_t classes, int64_t first,
                                      int64_t size);

// Pen strokes of the ten digits, bent, slanted and moved at random, in MNIST's shape.
std::unique_ptr<Dataset> NewGeneratedDigits(int64_t first, int64_t size);

}  // namespace lockstep::data
