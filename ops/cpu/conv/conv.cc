#include "ops/defs/conv.h"

#include "ops/cpu/conv/dense.h"
#include "ops/cpu/conv/depthwise.h"
#include "ops/cpu/conv/gemm.h"
#include "ops/cpu/conv/grouped.h"
#include "ops/cpu/conv/onednn.h"
#include "ops/cpu/conv/sparse.h"
#include "ops/cpu/conv/winograd.h"
#include "ops/cpu/runtime/sums.h"
#include "ops/defs/linear.h"

// Chooses among the convolution kernels, by shape and type alone.

namespace lockstep::ops::cpu {
namespace {

bool IsDilated(const Geometry& g) { return g.window.reach() != g.window.kernel; }

bool IsDepthwise(const Geometry& g) {
  return g.groups > 1 && g.groups == g.input_channels && g.groups == g.output_channels;
}

// Then it is a linear layer, with a row for each pixel.
bool IsPointwise(const Geometry& g, DType dtype) {
  return g.groups == 1 && g.window.kernel.area() == 1 && g.window.stride.area() == 1 &&
         g.input == g.output && !HasNativeProducts(dtype);
}

// oneDNN has the kernels for matrix units, where channels fill its blocks, and for dilation.
bool SuitsOneDnn(const Geometry& g, DType dtype) {
  const Window& window = g.window;
  return IsDilated(g) ||
         (HasNativeProducts(dtype) && g.input_channels % 16 == 0 && g.output_channels % 16 == 0 &&
          window.padding.height < window.kernel.height &&
          window.padding.width < window.kernel.width);
}

int64_t Weights(const Geometry& g) { return g.patch_size() * g.output_channels; }

int64_t DirectCost(const Geometry& g) { return g.samples * g.output.area() * Weights(g); }
bool SuitsWinograd(const Geometry& g) { return WinogradCost(g) < DirectCost(g); }

// Skipping a zero must save more than finding it costs.
bool SuitsSparse(const Geometry& g) {
  return g.input_channels % 16 == 0 && g.patch_size() >= 128 && !IsDilated(g);
}

Built Forward(const Geometry& g, DType dtype, bool bias, bool relu) {
  if (SuitsOneDnn(g, dtype)) return OneDnnForward(g, dtype, bias, relu);
  if (SuitsWinograd(g)) return WinogradForward(g, relu);
  // The dense one copies no windows, but passes over all the weights for every few pixels.
  const bool dense = g.output_channels < 64 || Weights(g) <= 64 << 10;
  return dense ? DenseForward(g, relu) : GemmForward(g, relu);
}

Built InputGrad(const Geometry& g, DType dtype, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseInputGrad(g);
  if (SuitsOneDnn(g, dtype)) return OneDnnInputGrad(g, dtype);
  if (WinogradCost(Reversed(g)) < DirectCost(g)) return WinogradInputGrad(g);
  return Weights(g) <= 16 << 10 ? DenseInputGrad(g) : GemmInputGrad(g);
}

Built WeightGrad(const Geometry& g, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseWeightGrad(g);
  // The dense one reads the images again for each panel of output channels.
  const bool dense = g.input_channels < 32 && g.output_channels <= 64;
  if (dense && !SuitsWinograd(g)) return DenseWeightGrad(g);
  return WithBiasGrad(SuitsWinograd(g) ? WinogradWeightGrad(g) : GemmWeightGrad(g),
                      g.samples * g.output.area(), g.output_channels);
}

}  // namespace

using enum ConvOperand;

template <>
Built Build(const Conv2d& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseForward(g, op.relu);
  if (IsPointwise(g, types.inputs[0].dtype)) return Build(Linear{op.relu}, types);
  return InGroups(g, {kInput, kWeight, kOutput},
                  Forward(BandOf(g), types.inputs[0].dtype, types.inputs.size() == 3, op.relu));
}

template <>
Built Build(const Conv2dInputGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseInputGrad(g);
  if (IsPointwise(g, types.inputs[0].dtype)) return Build(LinearInputGrad{}, types);
  return InGroups(g, {kOutput, kWeight, kInput},
                  InputGrad(BandOf(g), types.inputs[0].dtype, op.sparse));
}

template <>
Built Build(const Conv2dWeightGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[1], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseWeightGrad(g);
  if (IsPointwise(g, DType::kF32)) return Build(LinearWeightGrad{op.bias}, types);
  return InGroups(g, {kOutput, kInput, kWeight}, WeightGrad(BandOf(g), op.sparse));
}

}  // namespace lockstep::ops::cpu
