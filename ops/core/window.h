#pragma once

#include <cstdint>

#include "base/math.h"

namespace lockstep::ops {

struct Extent {
  int64_t height = 1;
  int64_t width = 1;

  LOCKSTEP_HOST_DEVICE constexpr int64_t area() const { return height * width; }
  constexpr bool operator==(const Extent&) const = default;
};

// How a convolution or a pooling slides over an image.
struct Window {
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  // Only a convolution has any.
  Extent dilation;

  // From a window's first pixel through its last.
  constexpr Extent reach() const {
    return {(kernel.height - 1) * dilation.height + 1, (kernel.width - 1) * dilation.width + 1};
  }

  constexpr Extent Padded(Extent input) const {
    return {input.height + 2 * padding.height, input.width + 2 * padding.width};
  }

  constexpr Extent Output(Extent input) const {
    const Extent padded = Padded(input);
    return {(padded.height - reach().height) / stride.height + 1,
            (padded.width - reach().width) / stride.width + 1};
  }
};

// The sizes of one windowed operation, the same for its forward and backward kernels.
struct Geometry {
  Window window;
  int64_t samples = 0;
  Extent input;
  int64_t input_channels = 0;
  Extent output;
  int64_t output_channels = 0;
  // Each takes its share of the input channels to its share of the output channels.
  int64_t groups = 1;

  // In floats: a sample going in, a sample coming out, and what one window covers.
  constexpr int64_t input_size() const { return input.area() * input_channels; }
  constexpr int64_t output_size() const { return output.area() * output_channels; }
  constexpr int64_t patch_size() const { return window.kernel.area() * input_channels / groups; }
};

}  // namespace lockstep::ops
