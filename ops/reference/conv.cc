#include "ops/defs/conv.h"

#include "ops/defs/linear.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

// Calls visit(y, x, weight) with the three indices of every product in the convolution.
template <class Visit>
void ForEachProduct(const Geometry& g, Visit visit) {
  ForEachTap(g, [&](int64_t output_pixel, int64_t input_pixel, int64_t tap) {
    const int64_t depth = g.input_channels / g.groups;
    for (int64_t o = 0; o < g.output_channels; ++o) {
      const int64_t first = o / (g.output_channels / g.groups) * depth;
      for (int64_t i = 0; i < depth; ++i) {
        visit(output_pixel * g.output_channels + o, input_pixel * g.input_channels + first + i,
              o * g.patch_size() + tap * depth + i);
      }
    }
  });
}

void Forward(const Geometry& g, bool relu, const Operands& at) {
  const float* x = at.input(0);
  const float* weight = at.input(1);
  std::vector<double> y(g.samples * g.output_size());
  if (const float* bias = at.input(2)) {
    for (size_t i = 0; i < y.size(); ++i) y[i] = bias[i % g.output_channels];
  }
  ForEachProduct(g, [&](int64_t o, int64_t i, int64_t w) { y[o] += double{x[i]} * weight[w]; });
  Store(y, at.output(0), relu);
}

void InputGradient(const Geometry& g, const Operands& at) {
  const float* dy = at.input(0);
  const float* weight = at.input(1);
  std::vector<double> dx(g.samples * g.input_size());
  ForEachProduct(g, [&](int64_t o, int64_t i, int64_t w) { dx[i] += double{dy[o]} * weight[w]; });
  Store(dx, at.output(0));
}

void SumColumns(const float* values, int64_t count, int64_t columns, float* to) {
  std::vector<double> sums(columns);
  for (int64_t i = 0; i < count; ++i) sums[i % columns] += values[i];
  Store(sums, to);
}

void WeightGradient(const Geometry& g, const Operands& at) {
  const float* dy = at.input(0);
  const float* x = at.input(1);
  std::vector<double> dweight(g.output_channels * g.patch_size());
  ForEachProduct(g, [&](int64_t o, int64_t i, int64_t w) { dweight[w] += double{dy[o]} * x[i]; });
  Store(dweight, at.output(0));
  if (at.output(1) == nullptr) return;
  SumColumns(dy, g.samples * g.output_size(), g.output_channels, at.output(1));
}

}  // namespace

template <>
void Run(const Conv2d& op, const Signature& types, const Operands& at) {
  Forward(GeometryOf(op.window, types.inputs[0], types.outputs[0], op.groups), op.relu, at);
}

template <>
void Run(const Conv2dInputGrad& op, const Signature& types, const Operands& at) {
  InputGradient(GeometryOf(op.window, types.outputs[0], types.inputs[0], op.groups), at);
}

template <>
void Run(const Conv2dWeightGrad& op, const Signature& types, const Operands& at) {
  WeightGradient(GeometryOf(op.window, types.inputs[1], types.inputs[0], op.groups), at);
}

template <>
void Run(const BiasGrad& /*op*/, const Signature& types, const Operands& at) {
  SumColumns(at.input(0), types.inputs[0].elements(), types.outputs[0].elements(), at.output(0));
}

template <>
void Run(const Linear& op, const Signature& types, const Operands& at) {
  Forward(OnePixel(types.inputs[0], types.outputs[0]), op.relu, at);
}

template <>
void Run(const LinearInputGrad& /*op*/, const Signature& types, const Operands& at) {
  InputGradient(OnePixel(types.outputs[0], types.inputs[0]), at);
}

template <>
void Run(const LinearWeightGrad& /*op*/, const Signature& types, const Operands& at) {
  WeightGradient(OnePixel(types.inputs[1], types.inputs[0]), at);
}

}  // namespace lockstep::ops::reference
