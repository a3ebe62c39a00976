#include "ops/cpu/conv_dense.h"
#include "ops/cpu/conv_depthwise.h"
#include "ops/cpu/conv_grouped.h"
#include "ops/cpu/conv_onednn.h"
#include "ops/cpu/conv_sparse.h"
#include "ops/cpu/conv_winograd.h"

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

// oneDNN is near the peak when channels fill its blocks, and far from it otherwise.
bool SuitsOneDnn(const Geometry& g) {
  const Window& window = g.window;
  return g.input_channels % 16 == 0 && g.output_channels % 16 == 0 &&
         window.padding.height < window.kernel.height && window.padding.width < window.kernel.width;
}

// The transformed weights must stay in cache, and be used often enough to pay for their transform.
bool SuitsWinograd(const Geometry& g) {
  return SuitsOneDnn(g) && !IsDilated(g) && g.window.kernel == Extent{3, 3} &&
         g.window.stride == Extent{1, 1} && g.input_channels * g.output_channels <= 256 * 256 &&
         g.output.height >= 6 && g.output.width >= 6;
}

// Skipping a zero must save more than finding it costs.
bool SuitsSparse(const Geometry& g) {
  return g.input_channels % 16 == 0 && g.patch_size() >= 128 && !IsDilated(g);
}

Built Forward(const Geometry& g, DType dtype, bool bias, bool relu) {
  if (SuitsWinograd(g) && !HasNativeProducts(dtype)) return WinogradForward(g, relu);
  if (SuitsOneDnn(g) || IsDilated(g)) return OneDnnForward(g, dtype, bias, relu);
  return DenseForward(g, relu);
}

Built InputGrad(const Geometry& g, DType dtype, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseInputGrad(g);
  if (SuitsWinograd(g) && !HasNativeProducts(dtype)) return WinogradInputGrad(g);
  if (SuitsOneDnn(g) || IsDilated(g)) return OneDnnInputGrad(g, dtype);
  return DenseInputGrad(g);
}

Built WeightGrad(const Geometry& g, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseWeightGrad(g);
  return DenseWeightGrad(g);
}

}  // namespace

using enum ConvOperand;

Built Build(const Conv2d& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseForward(g, op.relu);
  if (IsPointwise(g, types.inputs[0].dtype)) return Build(Linear{op.relu}, types);
  return InGroups(g, {kInput, kWeight, kOutput},
                  Forward(BandOf(g), types.inputs[0].dtype, types.inputs.size() == 3, op.relu));
}

Built Build(const Conv2dInputGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseInputGrad(g);
  if (IsPointwise(g, types.inputs[0].dtype)) return Build(LinearInputGrad{}, types);
  return InGroups(g, {kOutput, kWeight, kInput},
                  InputGrad(BandOf(g), types.inputs[0].dtype, op.sparse));
}

Built Build(const Conv2dWeightGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[1], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseWeightGrad(g);
  if (IsPointwise(g, DType::kF32)) return Build(LinearWeightGrad{op.bias}, types);
  return InGroups(g, {kOutput, kInput, kWeight}, WeightGrad(BandOf(g), op.sparse));
}

}  // namespace lockstep::ops::cpu
