#include <algorithm>
#include <cmath>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

void Run(const MaxPool2d& op, const Signature& types, const Operands& at) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0]);
  std::vector<double> largest(types.outputs[0].elements());
  auto* argmax = at.output<int32_t>(1);
  std::fill_n(argmax, largest.size(), -1);
  ForEachTap(g, [&](int64_t output_pixel, int64_t input_pixel, int64_t tap) {
    for (int64_t c = 0; c < g.input_channels; ++c) {
      const float value = at.input(0)[input_pixel * g.input_channels + c];
      const int64_t o = output_pixel * g.input_channels + c;
      if (argmax[o] < 0 || value > largest[o] || std::isnan(value)) {
        largest[o] = value;
        argmax[o] = static_cast<int32_t>(tap);
      }
    }
  });
  Store(largest, at.output(0), op.relu);
}

void Run(const MaxPool2dGrad& op, const Signature& types, const Operands& at) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0]);
  std::vector<double> dx(types.outputs[0].elements());
  ForEachTap(g, [&](int64_t output_pixel, int64_t input_pixel, int64_t tap) {
    for (int64_t c = 0; c < g.input_channels; ++c) {
      const int64_t o = output_pixel * g.input_channels + c;
      if (at.input<int32_t>(1)[o] == tap) dx[input_pixel * g.input_channels + c] += at.input(0)[o];
    }
  });
  Store(dx, at.output(0));
}

void Run(const GlobalAverage& /*op*/, const Signature& types, const Operands& at) {
  const int64_t pixels = ImageExtent(types.inputs[0]).area();
  const int64_t channels = types.inputs[0][3];
  std::vector<double> means(types.outputs[0].elements());
  for (int64_t i = 0; i < types.inputs[0].elements(); ++i) {
    means[i / (pixels * channels) * channels + i % channels] +=
        at.input(0)[i] / static_cast<double>(pixels);
  }
  Store(means, at.output(0));
}

void Run(const GlobalAverageGrad& op, const Signature& types, const Operands& at) {
  const int64_t pixels = op.input.area();
  const int64_t channels = types.inputs[0][1];
  for (int64_t i = 0; i < types.outputs[0].elements(); ++i) {
    at.output(0)[i] =
        at.input(0)[i / (pixels * channels) * channels + i % channels] / static_cast<float>(pixels);
  }
}

}  // namespace lockstep::ops::reference
