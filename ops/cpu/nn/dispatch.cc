#include "ops/cpu/nn/dispatch.h"

#include <algorithm>
#include <optional>

#include "ops/cpu/conv/conv.h"
#include "ops/cpu/gemm/pair_linear.h"
#include "ops/cpu/nn/attention.h"
#include "ops/cpu/nn/linear_loss.h"
#include "ops/cpu/runtime/slices.h"
#include "ops/cpu/runtime/widened.h"
#include "ops/defs/all.h"

namespace lockstep::ops::cpu {
namespace {

template <class... Ops>
bool IsAnyOf(const Op& op) {
  return (op.Is<Ops>() || ...);
}

bool IsBf16(const TensorType& type) { return type.dtype == DType::kBf16; }

Built Plain(const Op& op, const Signature& types) {
  return Visit(op, [&](const auto& it) { return Build(it, types); });
}

Built Widening(const Op& op, const Signature& types) {
  ASSIGN_OR_RETURN(TiledKernel kernel, Plain(op, Widened(types)));
  return ThroughFloats(std::move(kernel), op, types);
}

Built WideningInSlices(const Op& op, const Signature& types) {
  return InSlices(types, [&](const Signature& part) { return Widening(op, part); });
}

// With a slice for each element, or for each row.
Signature Flattened(Signature types, bool keeps_rows) {
  for (Types* operands : {&types.inputs, &types.outputs}) {
    for (TensorType& type : *operands)
      type.shape = keeps_rows ? Shape{type.rows(), type.shape.back()} : Shape{type.elements()};
  }
  return types;
}

Built Product(const Op& op, const Signature& types, const PairEngine& engine) {
  if (std::optional<TiledKernel> kernel = ProductInPairs(op, types, engine)) return *kernel;
  if (std::optional<TiledKernel> kernel = ConvolutionInBf16(op, types, engine)) return *kernel;
  if (op.Is<Conv2dWeightGrad>()) return Widening(op, types);
  ASSIGN_OR_RETURN(TiledKernel kernel, Widening(op, types));
  return IsBf16(types.inputs[1]) ? kernel : WithRoundedWeight(kernel, types.inputs[1].elements());
}

// Activations stay 16 bits wide in memory wherever much of a step's time goes.
Built InBf16(const Op& op, const Signature& types, const PairEngine& engine) {
  const auto narrow = std::ranges::count_if(types.inputs, IsNarrow, &TensorType::dtype);
  const bool only_first = narrow == 1;
  const bool first_two = narrow == 2 && IsBf16(types.inputs[1]);
  if ((first_two && IsAnyOf<LinearWeightGrad, Conv2dWeightGrad, MatMul>(op)) ||
      ((first_two || only_first) &&
       IsAnyOf<Linear, LinearInputGrad, Conv2d, Conv2dInputGrad>(op))) {
    return Product(op, types, engine);
  }
  if (IsAnyOf<Attention, AttentionGrad>(op))
    return ThroughFloats(AttentionInPairs(op, types, engine), op, types);
  if (const auto* loss = op.As<LinearCrossEntropy>())
    return ThroughFloats(LinearLossWith(*loss, types, {engine}), op, types);
  if ((first_two && IsAnyOf<Add, ReluGrad, BatchNormGrad, LayerNormGrad>(op)) ||
      (only_first && IsAnyOf<Relu, BatchNorm, BatchNormEval, LayerNorm, BiasGrad, Dropout, Rotary,
                             MaxPool2d, MaxPool2dGrad>(op))) {
    return Plain(op, types);
  }
  if (const auto* reduce = op.As<Reduce>();
      reduce != nullptr && !reduce->largest && std::ranges::all_of(types.inputs, IsBf16)) {
    const Signature wide = Widened(types);
    ASSIGN_OR_RETURN(TiledKernel kernel, Plain(op, {types.inputs, wide.outputs}));
    return ThroughFloats(std::move(kernel), op, {wide.inputs, types.outputs});
  }
  if (IsAnyOf<Unary, UnaryGrad, Gate, GateGrad>(op))
    return WideningInSlices(op, Flattened(types, false));
  if (IsAnyOf<Softmax, SoftmaxGrad>(op)) return WideningInSlices(op, Flattened(types, true));
  if (op.Is<Binary>()) return WideningInSlices(op, types);
  return Widening(op, types);
}

// For the operators that read a narrow matrix a block at a time, so that it is never whole in
// fp32.
std::optional<Built> WithNarrowMatrix(const Op& op, const Signature& types,
                                      const PairEngine& engine) {
  const auto* loss = op.As<LinearCrossEntropy>();
  const bool is_linear = IsAnyOf<Linear, LinearInputGrad>(op) &&
                         types.inputs[0].dtype == DType::kF32 && !op.FactorFormat(types, 1);
  const size_t matrix = op.Is<Gather>() ? 0 : 1;
  if ((loss == nullptr && !is_linear && !op.Is<Gather>()) || !IsNarrow(types.inputs[matrix].dtype))
    return std::nullopt;
  Signature own = Widened(types);
  Signature others = types;
  std::swap(own.inputs[matrix], others.inputs[matrix]);
  ASSIGN_OR_RETURN(TiledKernel kernel, loss != nullptr && IsBf16(types.inputs[0])
                                           ? LinearLossWith(*loss, own, {engine})
                                           : Plain(op, own));
  return ThroughFloats(std::move(kernel), op, others);
}

}  // namespace

Built BuildAny(const Op& op, const Signature& types, const PairEngine& engine) {
  if (std::optional<Built> kernel = WithNarrowMatrix(op, types, engine)) return *kernel;
  const Add* add = op.As<Add>();
  const bool mixes = add != nullptr && !add->relu && !std::ranges::all_of(types.inputs, IsBf16);
  if (mixes || IsAnyOf<Cast, Update>(op)) return Plain(op, types);
  // FP8 rounds its factors further.
  const bool bf16 = !types.inputs.empty() && IsBf16(types.inputs[0]) && !op.FactorFormat(types, 0);
  return bf16 ? InBf16(op, types, engine) : Widening(op, types);
}

}  // namespace lockstep::ops::cpu
