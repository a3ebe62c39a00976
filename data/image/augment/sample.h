#pragma once

#include "data/dataset.h"

namespace lockstep::data {

// What a transform works on. Whatever moves the image's pixels must move the mask's alike.
struct Sample {
  Image& image;
  // Null if the data set has no masks.
  Image* mask;
  // Working memory.
  Image& spare;
};

}  // namespace lockstep::data
