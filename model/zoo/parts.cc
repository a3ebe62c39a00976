#include "model/zoo/parts.h"

#include <algorithm>

namespace lockstep::model::zoo {

int64_t RoundChannels(double channels, int64_t unit) {
  const int64_t nearest =
      std::max(unit, static_cast<int64_t>(channels + static_cast<double>(unit) / 2) / unit * unit);
  return static_cast<double>(nearest) < 0.9 * channels ? nearest + unit : nearest;
}

Tensor ConvNorm(const Module& module, const Tensor& x, const Conv& conv, Function activation,
                int first) {
  return Apply(activation, (module / (first + 1)).BatchNorm((module / first).Conv2d(x, conv)));
}

Tensor BasicConv(const Module& module, const Tensor& x, int64_t channels, const Window& window) {
  return Relu(
      (module / "bn").BatchNorm((module / "conv").Conv2d(x, channels, window, 1, /*bias=*/false)));
}

Tensor SqueezeExcite(const Module& module, const Tensor& x, int64_t channels, Function activation,
                     Function gate) {
  module.Enter();
  const Tensor squeezed = Apply(
      activation, (module / "fc1").Conv2d(GlobalAverage(x), {.channels = channels, .bias = true}));
  const Tensor factors =
      Apply(gate, (module / "fc2").Conv2d(squeezed, {.channels = x[1], .bias = true}));
  module.Enter();
  return x * factors;
}

Tensor FeedForward(const Module& module, const Tensor& x, int first, int second) {
  return (module / second).Linear(Apply(kGelu, (module / first).Linear(x, 4 * x[-1])), x[-1]);
}

std::vector<int64_t> RelativePositions(int64_t side) {
  const int64_t pixels = side * side;
  std::vector<int64_t> offsets(pixels * pixels);
  for (int64_t a = 0; a < pixels; ++a) {
    for (int64_t b = 0; b < pixels; ++b) {
      offsets[a * pixels + b] =
          (a / side - b / side + side - 1) * (2 * side - 1) + a % side - b % side + side - 1;
    }
  }
  return offsets;
}

Tensor RelativeBias(const Tensor& table, int64_t side) {
  return Reshape(Transpose(Take(table, 0, RelativePositions(side))),
                 {1, table[1], side * side, side * side});
}

}  // namespace lockstep::model::zoo
