#include "ops/core/declare.h"

namespace lockstep::ops {

absl::StatusOr<TensorType> Slide(const Window& window, const TensorType& images, int64_t channels) {
  const Extent input = ImageExtent(images);
  const Extent padded = window.Padded(input);
  if (const Extent reach = window.reach();
      reach.height > padded.height || reach.width > padded.width) {
    return BadInput("a ", reach.height, "x", reach.width,
                    " kernel does not fit its input, which is ", input.height, "x", input.width);
  }
  const Extent output = window.Output(input);
  return TensorType{{images[0], output.height, output.width, channels}, images.dtype};
}

}  // namespace lockstep::ops
