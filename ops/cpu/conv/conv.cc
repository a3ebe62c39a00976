#include "ops/cpu/conv/conv.h"

#include <utility>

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

// `gain` is how many times cheaper than the direct method it must be.
bool SuitsWinograd(const Pass& pass, int64_t gain = 1) {
  return WinogradCost(pass.result == kInput ? Reversed(pass.g) : pass.g) <
         DirectCost(pass.g) / gain;
}

// Skipping a zero must save more than finding it costs.
bool SuitsSparse(const Geometry& g) {
  return g.input_channels % 16 == 0 && g.patch_size() >= 128 && !IsDilated(g);
}

TiledKernel Depthwise(const Pass& pass, DType storage) {
  if (pass.result == kOutput) return DepthwiseForward(pass.g, pass.relu, storage);
  return (pass.result == kInput ? DepthwiseInputGrad : DepthwiseWeightGrad)(pass.g, storage);
}

// The kernels that take a sample at a time, if one of them is the best in fp32.
std::optional<TiledKernel> BySample(const Pass& pass, DType storage) {
  const Geometry& g = pass.g;
  const bool sparse = pass.sparse && SuitsSparse(g);
  if (sparse) return (pass.result == kInput ? SparseInputGrad : SparseWeightGrad)(g, storage);
  if (SuitsWinograd(pass)) return std::nullopt;
  // It copies no windows, but passes over all the weights for every few pixels.
  if (pass.result == kOutput && (g.output_channels < 64 || Weights(g) <= 64 << 10) && !IsDilated(g))
    return DenseForward(g, pass.relu, storage);
  if (pass.result == kInput && Weights(g) <= 16 << 10 && !IsDilated(g))
    return DenseInputGrad(g, storage);
  // It reads the images again for each panel of output channels.
  if (pass.result == kWeight && g.input_channels < 32 && g.output_channels <= 64)
    return DenseWeightGrad(g, storage);
  return std::nullopt;
}

// For one band of the groups.
Built InFloats(Pass pass) {
  const Geometry& g = pass.g = BandOf(pass.g);
  // Kernels index a weight with 32 bits, and a band's has zeros between its groups.
  if (Weights(g) > INT32_MAX)
    return BadInput("its groups, once merged to fill vectors, would have too many weights");
  if (std::optional<TiledKernel> kernel = BySample(pass, DType::kF32)) return *std::move(kernel);
  const bool winograd = SuitsWinograd(pass);
  if (pass.result == kOutput)
    return winograd ? WinogradForward(g, pass.relu) : GemmForward(g, pass.relu);
  if (pass.result == kInput) return winograd ? WinogradInputGrad(g) : GemmInputGrad(g);
  return WithBiasGrad(winograd ? WinogradWeightGrad(g) : GemmWeightGrad(g),
                      g.samples * g.output.area(), g.output_channels);
}

TiledKernel WinogradInBf16(const Pass& pass) {
  if (pass.result == kWeight) return WinogradWeightGrad(pass.g, DType::kBf16);
  return pass.result == kInput ? WinogradInputGrad(pass.g, DType::kBf16)
                               : WinogradForward(pass.g, pass.relu, DType::kBf16);
}

// For a kernel that reads and writes bf16 activations, but takes the weight or its gradient as
// fp32.
TiledKernel WithFloatWeight(const TiledKernel& kernel, const Pass& pass, const Op& op,
                            const Signature& types) {
  Signature only_weight = Widened(types);
  if (pass.result == kWeight) {
    only_weight.outputs = types.outputs;
  } else if (types.inputs[1].dtype == DType::kBf16) {
    only_weight.inputs[1] = types.inputs[1];
  } else {
    return WithRoundedWeight(kernel, Weights(pass.g));
  }
  return ThroughFloats(kernel, op, only_weight);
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

std::optional<TiledKernel> ConvolutionInBf16(const Op& op, const Signature& types,
                                             const PairEngine& engine) {
  const std::optional<Pass> pass = Pass::Of(op, types);
  if (!pass) return std::nullopt;
  const Geometry& g = pass->g;
  if (IsDepthwise(g)) return WithFloatWeight(Depthwise(*pass, DType::kBf16), *pass, op, types);
  if (engine.amx || IsPointwise(g)) return InPairs(*pass, types, engine);
  // Pairs take half the instructions where the processor multiplies them. Windows that are short,
  // or meet few channels, are not worth gathering.
  const bool worth_pairing = g.patch_size() >= 64 && g.output_channels / g.groups >= 32;
  if (!pass->sparse || !SuitsSparse(BandOf(g))) {
    if (g.groups == 1 && SuitsWinograd(*pass, worth_pairing ? 2 : 1))
      return WithFloatWeight(WinogradInBf16(*pass), *pass, op, types);
    if (worth_pairing) return InPairs(*pass, types, engine);
  }
  const auto kernel = g.groups == 1 ? BySample(*pass, DType::kBf16) : std::nullopt;
  return kernel ? std::optional(WithFloatWeight(*kernel, *pass, op, types)) : std::nullopt;
}

template <>
Built Build(const Conv2d& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseForward(g, op.relu, DType::kF32);
  if (IsPointwise(g)) return Build(Linear{op.relu}, types);
  return InGroups(g, {kInput, kWeight, kOutput}, InFloats({g, kOutput, false, op.relu}));
}

template <>
Built Build(const Conv2dInputGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseInputGrad(g, DType::kF32);
  if (IsPointwise(g)) return Build(LinearInputGrad{}, types);
  return InGroups(g, {kOutput, kWeight, kInput}, InFloats({g, kInput, op.sparse}));
}

template <>
Built Build(const Conv2dWeightGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[1], types.inputs[0], op.groups);
  if (IsDepthwise(g)) return DepthwiseWeightGrad(g, DType::kF32);
  if (IsPointwise(g)) return Build(LinearWeightGrad{op.bias}, types);
  return InGroups(g, {kOutput, kInput, kWeight}, InFloats({g, kWeight, op.sparse}));
}

}  // namespace lockstep::ops::cpu
