#pragma once

#include "ops/cuda/kernels/product.h"

namespace lockstep::ops::cuda {

// A convolution with a group for each channel. cuDNN's are slow, or else compiled at run time and
// not known to repeat.
struct Depthwise : GemmProblem {
  // A block takes so many channels, and a thread four of them.
  static constexpr int kChannels = 32;
  static constexpr int kMaxTaps = 49;

  static bool Takes(const Geometry& g) {
    return g.groups == g.input_channels && g.groups == g.output_channels && g.groups % 4 == 0 &&
           g.window.kernel.area() <= kMaxTaps && g.window.kernel.width <= 7;
  }

  // The weight's gradient is summed over so many parts of the pixels.
  int parts() const;
  int64_t workspace_bytes() const {
    return pass == Pass::kWeightGrad ? 4 * parts() * geometry.groups * geometry.window.kernel.area()
                                     : 0;
  }

  // The weight's gradient may be fp32 whatever the type of the factors.
  DType result;
};

cudaError_t StartDepthwise(const Depthwise& depthwise, LaunchContext& context);

}  // namespace lockstep::ops::cuda
