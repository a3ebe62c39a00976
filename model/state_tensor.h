#pragma once

#include <cstdint>
#include <string>

#include "ops/tensor.h"

namespace lockstep::model {

// PyTorch puts an image's channels first and lockstep puts them last. So a tensor with an entry for
// each element of an image, or of a window, is [..., channels, pixels] there and [..., pixels,
// channels] here.
struct ChannelOrder {
  int64_t channels = 1;
  int64_t pixels = 1;

  int64_t FromTorch(int64_t index) const {
    const int64_t within = index % (channels * pixels);
    return index - within + within % pixels * channels + within / pixels;
  }

  bool differs() const { return channels > 1 && pixels > 1; }
};

// A named part of a model's flat state.
struct StateTensor {
  // PyTorch's.
  std::string name;
  ops::Shape shape;
  ChannelOrder order;
  // False for running statistics, and for all that is frozen.
  bool trained = true;
  // It starts uniform within `spread` of `centre`.
  float centre = 0;
  float spread = 0;
  // Or normal, with `spread` as its standard deviation.
  bool normal = false;
  // No step changes it.
  bool frozen = false;
  // Stored as an FP8 level says.
  bool packed = false;
  // In floats. Set by the model.
  int64_t offset = 0;
};

}  // namespace lockstep::model
