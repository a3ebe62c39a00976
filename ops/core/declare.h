#pragma once

#include <string_view>

#include "base/status.h"
#include "ops/core/tensor.h"
#include "ops/core/window.h"

// An operator is a struct of attributes, with:
//
//   kName          for messages and traces
//   Infer          its outputs' types, or why the inputs do not fit
//   Flops          if it does more than about one operation an element
//   Differentiate  if it can be part of a model
//   kInPlace       if its first output may overwrite a first input of that shape
//   IsView         if it may need no kernel
//   relu           if its kernels can apply a ReLU to the first output as they write it
//
// A comment above each gives its operands as `inputs -> outputs`, with optional ones in brackets.

namespace lockstep::ops {

class GradientBuilder;

// The operands of one use of an operator.
struct Signature {
  Types inputs;
  Types outputs;
};

inline Extent ImageExtent(const TensorType& images) { return {images[1], images[2]}; }

inline Geometry GeometryOf(const Window& window, const TensorType& input, const TensorType& output,
                           int64_t groups = 1) {
  return {window, input[0], ImageExtent(input), input[3], ImageExtent(output), output[3], groups};
}

// A linear layer is a 1x1 convolution of one-pixel images.
inline Geometry OnePixel(const TensorType& input, const TensorType& output) {
  return {.samples = input[0], .input_channels = input[1], .output_channels = output[1]};
}

// The type that sliding `window` over `images` gives.
absl::StatusOr<TensorType> Slide(const Window& window, const TensorType& images, int64_t channels);

}  // namespace lockstep::ops
