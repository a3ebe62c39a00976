#include "ops/declare.h"

namespace lockstep::ops {

absl::StatusOr<TensorType> Slide(const Window& window, const TensorType& images, int64_t channels) {
  if (images.rank() != 4) {
    return BadInput("needs images, but its input is a flat row of ", images.shape.back(),
                    " features");
  }
  const Extent input = ImageExtent(images);
  const Extent padded = window.Padded(input);
  if (window.kernel.height > padded.height || window.kernel.width > padded.width) {
    return BadInput("a ", window.kernel.height, "x", window.kernel.width,
                    " kernel does not fit its input, which is ", input.height, "x", input.width);
  }
  const Extent output = window.Output(input);
  return TensorType{{images[0], output.height, output.width, channels}, images.dtype};
}

}  // namespace lockstep::ops
