#include "ops/cpu/conv/conv.h"

#include "ops/cpu/conv/dense.h"
#include "ops/cpu/conv/depthwise.h"
#include "ops/cpu/conv/gemm.h"
#include "ops/cpu/conv/grouped.h"
#include "ops/cpu/conv/pairs.h"
#include "ops/cpu/conv/sparse.h"
#include "ops/cpu/conv/winograd.h"
#include "ops/cpu/gemm/linear.h"
#include "ops/cpu/gemm/pair_linear.h"
#include "ops/cpu/runtime/sums.h"
#include "ops/cpu/runtime/widened.h"
#include "ops/defs/conv.h"

// Chooses among the convolution kernels, by shape and type alone.

namespace lockstep::ops::cpu {
namespace {

// Any of the three operators.
struct Pass {
  static std::optional<Pass> Of(const Op& op, const Signature& types) {
    if (const auto* it = op.As<Conv2d>()) {
      return Pass{GeometryOf(it->window, types.inputs[0], types.outputs[0], it->groups),
                  ConvOperand::kOutput, false, it->relu};
    }
    if (const auto* it = op.As<Conv2dInputGrad>()) {
      return Pass{GeometryOf(it->window, types.outputs[0], types.inputs[0], it->groups),
                  ConvOperand::kInput, it->sparse};
    }
    const auto* it = op.As<Conv2dWeightGrad>();
    if (it == nullptr) return std::nullopt;
    return Pass{GeometryOf(it->window, types.inputs[1], types.inputs[0], it->groups),
                ConvOperand::kWeight, it->sparse};
  }

  Geometry g;
  ConvOperand result;
  bool sparse = false;
  bool relu = false;
};

using enum ConvOperand;

bool IsDilated(const Geometry& g) { return g.window.reach() != g.window.kernel; }

bool IsDepthwise(const Geometry& g) {
  return g.groups > 1 && g.groups == g.input_channels && g.groups == g.output_channels;
}

// Then it is a linear layer, with a row for each pixel.
bool IsPointwise(const Geometry& g) {
  return g.groups == 1 && g.window.kernel.area() == 1 && g.window.stride.area() == 1 &&
         g.input == g.output;
}

int64_t Weights(const Geometry& g) { return g.patch_size() * g.output_channels; }

int64_t DirectCost(const Geometry& g) { return g.samples * g.output.area() * Weights(g); }
bool SuitsWinograd(const Geometry& g) { return WinogradCost(g) < DirectCost(g); }

// Skipping a zero must save more than finding it costs.
bool SuitsSparse(const Geometry& g) {
  return g.input_channels % 16 == 0 && g.patch_size() >= 128 && !IsDilated(g);
}

Built Forward(const Geometry& g, bool relu) {
  if (SuitsWinograd(g)) return WinogradForward(g, relu);
  // The dense one copies no windows, but passes over all the weights for every few pixels.
  const bool dense = (g.output_channels < 64 || Weights(g) <= 64 << 10) && !IsDilated(g);
  return dense ? DenseForward(g, relu) : GemmForward(g, relu);
}

Built InputGrad(const Geometry& g, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseInputGrad(g);
  if (WinogradCost(Reversed(g)) < DirectCost(g)) return WinogradInputGrad(g);
  return Weights(g) <= 16 << 10 && !IsDilated(g) ? DenseInputGrad(g) : GemmInputGrad(g);
}

Built WeightGrad(const Geometry& g, bool sparse) {
  if (sparse && SuitsSparse(g)) return SparseWeightGrad(g);
  // The dense one reads the images again for each panel of output channels.
  const bool dense = g.input_channels < 32 && g.output_channels <= 64;
  if (dense && !SuitsWinograd(g)) return DenseWeightGrad(g);
  return WithBiasGrad(SuitsWinograd(g) ? WinogradWeightGrad(g) : GemmWeightGrad(g),
                      g.samples * g.output.area(), g.output_channels);
}

TiledKernel InPairs(const Pass& pass, const Signature& types, const PairEngine& engine) {
  const Geometry& g = pass.g;
  if (IsPointwise(g)) {
    const Op linear = pass.result == kOutput  ? Op(Linear{pass.relu})
                      : pass.result == kInput ? Op(LinearInputGrad{})
                                              : Op(LinearWeightGrad{});
    return ProductInPairs(linear, types, engine).value_or(TiledKernel());
  }
  if (pass.result == kWeight) return PairWeightGrad(g, types.outputs[0].dtype, engine);
  const DType weight = types.inputs[1].dtype;
  return pass.result == kInput ? PairInputGrad(g, weight, engine)
                               : PairForward(g, pass.relu, weight, engine);
}

}  // namespace

bool IsDepthwiseConvolution(const Op& op, const Signature& types) {
  const std::optional<Pass> pass = Pass::Of(op, types);
  return pass && IsDepthwise(pass->g);
}

std::optional<TiledKernel> ConvolutionInBf16(const Op& op, const Signature& types,
                                             const PairEngine& engine) {
  const std::optional<Pass> pass = Pass::Of(op, types);
  if (!pass || IsDepthwise(pass->g)) return std::nullopt;
  const Geometry& g = pass->g;
  if (engine.amx || IsPointwise(g)) return InPairs(*pass, types, engine);
  if (pass->sparse && SuitsSparse(BandOf(g))) return std::nullopt;
  // Pairs take half the instructions where the processor multiplies them. Windows that are short,
  // or meet few channels, are not worth gathering.
  const bool worth_pairing = g.patch_size() >= 64 && g.output_channels / g.groups >= 32;
  const int64_t winograd = WinogradCost(pass->result == kInput ? Reversed(g) : g);
  if (g.groups > 1 || winograd >= DirectCost(g) / (worth_pairing ? 2 : 1))
    return worth_pairing ? std::optional(InPairs(*pass, types, engine)) : std::nullopt;

  // Winograd's kernels take the weight and its gradient as fp32.
  Signature only_weight = Widened(types);
  if (pass->result == kWeight) {
    only_weight.outputs = types.outputs;
    return ThroughFloats(WinogradWeightGrad(g, DType::kBf16), op, only_weight);
  }
  const TiledKernel kernel = pass->result == kInput ? WinogradInputGrad(g, DType::kBf16)
                                                    : WinogradForward(g, pass->relu, DType::kBf16);
  if (types.inputs[1].dtype != DType::kBf16) return WithRoundedWeight(kernel, Weights(g));
  only_weight.inputs[1] = types.inputs[1];
  return ThroughFloats(kernel, op, only_weight);
}

template <>
Built Build(const Conv2d& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseForward(g, op.relu);
  if (IsPointwise(g)) return Build(Linear{op.relu}, types);
  return InGroups(g, {kInput, kWeight, kOutput}, Forward(BandOf(g), op.relu));
}

template <>
Built Build(const Conv2dInputGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseInputGrad(g);
  if (IsPointwise(g)) return Build(LinearInputGrad{}, types);
  return InGroups(g, {kOutput, kWeight, kInput}, InputGrad(BandOf(g), op.sparse));
}

template <>
Built Build(const Conv2dWeightGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[1], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseWeightGrad(g);
  if (IsPointwise(g)) return Build(LinearWeightGrad{op.bias}, types);
  return InGroups(g, {kOutput, kInput, kWeight}, WeightGrad(BandOf(g), op.sparse));
}

}  // namespace lockstep::ops::cpu
