#include "ops/defs/layer_norm.h"

#include <cmath>
#include <vector>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

template <>
void Run(const LayerNorm& op, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  const auto count = static_cast<double>(width);
  for (int64_t row = 0; row < types.inputs[0].rows(); ++row) {
    const float* x = at.input(0) + row * width;
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; op.centred && i < width; ++i) mean += x[i] / count;
    for (int64_t i = 0; i < width; ++i) variance += (x[i] - mean) * (x[i] - mean) / count;
    const double inv_std = 1 / std::sqrt(variance + op.epsilon);
    for (int64_t i = 0; i < width; ++i) {
      const double y = (x[i] - mean) * inv_std;
      at.output(0)[row * width + i] = Finish(at.input(1) ? y * at.input(1)[i] + at.input(2)[i] : y);
    }
    Store({mean, inv_std}, at.output(1) + 2 * row);
  }
}

template <>
void Run(const LayerNormGrad& op, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  const auto count = static_cast<double>(width);
  std::vector<double> dscale(width);
  std::vector<double> dshift(width);
  for (int64_t row = 0; row < types.inputs[0].rows(); ++row) {
    const float* dy = at.input(0) + row * width;
    const double mean = at.input(2)[2 * row];
    const double inv_std = at.input(2)[2 * row + 1];
    const auto normalised = [&](int64_t i) {
      return (at.input(1)[row * width + i] - mean) * inv_std;
    };
    const auto scaled = [&](int64_t i) {
      return double{dy[i]} * (at.input(3) ? at.input(3)[i] : 1);
    };
    double mean_dy = 0;
    double mean_product = 0;
    for (int64_t i = 0; i < width; ++i) {
      if (op.centred) mean_dy += scaled(i) / count;
      mean_product += scaled(i) * normalised(i) / count;
      dscale[i] += dy[i] * normalised(i);
      dshift[i] += dy[i];
    }
    for (int64_t i = 0; i < width; ++i) {
      at.output(0)[row * width + i] =
          Finish(inv_std * (scaled(i) - mean_dy - normalised(i) * mean_product));
    }
  }
  if (at.input(3) == nullptr) return;
  Store(dscale, at.output(1));
  Store(dshift, at.output(2));
}

}  // namespace lockstep::ops::reference
