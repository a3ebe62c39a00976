#include "ops/defs/pool.h"

#include <algorithm>
#include <cmath>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

template <>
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

template <>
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

}  // namespace lockstep::ops::reference
