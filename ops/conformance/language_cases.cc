// The cases of the operators that language models bring.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/random.h"
#include "ops/conformance/conformance.h"
#include "ops/core/shard_info.h"
#include "ops/defs/attention.h"
#include "ops/defs/gate.h"
#include "ops/defs/layer_norm.h"
#include "ops/defs/loss.h"
#include "ops/defs/rotary.h"

namespace lockstep::ops {
namespace {

void CheckAttentionWith(KernelChecker& checker, const Attention& op, int64_t keys,
                        const HostTensor& mask) {
  const int64_t queries = mask.type.shape.end()[-2];
  HostTensors inputs = {checker.Random({1, queries, 2, 6}, 1), checker.Random({1, keys, 1, 6}, 2),
                        checker.Random({1, keys, 1, 9}, 3), mask};
  if (op.dropout.probability > 0)
    inputs.push_back(FromStruct(ShardInfo{.seed = 11, .step = 3, .position = 5}, DType::kI32));
  const Shape result = checker.Check(op, inputs, 64)[0].type.shape;
  inputs.insert(inputs.begin(), checker.Random(result, 4));
  checker.Check(AttentionGrad{op}, inputs, 64);
}

void CheckMaskedAttention(KernelChecker& checker) {
  constexpr int32_t kTokens = 133;
  for (const bool causal : {false, true}) {
    std::vector<int32_t> spans;
    int32_t begin = 0;
    for (const int32_t end : {1, 6, 113, kTokens}) {
      for (int32_t token = begin; token < end; ++token)
        spans.insert(spans.end(), {begin, causal ? token + 1 : end});
      begin = end;
    }
    CheckAttentionWith(checker, {0.4F, {{}, causal ? 0 : 0.3, 9}}, kTokens,
                       IntegerTensor({kTokens, 2}, spans));
    if (causal)
      CheckAttentionWith(checker, {0.4F, {{}, 0.3, 9}, 7}, kTokens,
                         IntegerTensor({kTokens, 2}, spans));
  }
  // As with a cache; and spans that make no sense.
  CheckAttentionWith(checker, {0.4F}, 40,
                     IntegerTensor({5, 2}, {9, 30, 3, 31, -4, 99, 7, 2, 0, 0}));
  HostTensor bias = checker.Random({1, 1, kTokens, kTokens}, 5);
  for (int64_t query = 0; query < kTokens; ++query)
    std::fill_n(bias.values.begin() + query * (kTokens + 1) + 1, kTokens - query - 1, -INFINITY);
  CheckAttentionWith(checker, {0.4F}, kTokens, bias);
}

void CheckLayers(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 1, 2}, {5, 3, 38}, {70, 2, 64}}) {
    const HostTensor x = checker.Random(shape, 1, -4, 5);
    const HostTensor dy = checker.Random(shape, 2);
    for (const bool backwards : {false, true})
      checker.Check(Rotary{{}, backwards}, {x, RandomTensor({shape[0], shape[2]}, 3)}, 4);
    for (const Function::Kind kind : {Function::Kind::kSilu, Function::Kind::kGeluTanh}) {
      checker.Check(Gate{{kind}}, {x, dy}, 32);
      checker.Check(GateGrad{{kind}}, {dy, x, checker.Random(shape, 4)}, 32);
    }
    const HostTensor scale = RandomTensor({shape[2]}, 5);
    const HostTensor saved = checker.Check(LayerNorm{0.1F, false}, {x, scale, scale}, 64)[1];
    checker.Check(LayerNormGrad{false}, {dy, x, saved, scale}, 64);
  }
}

void CheckLinearLoss(KernelChecker& checker) {
  const DType dtype = checker.Random({1}, 0).type.dtype;
  if (dtype != DType::kF32 && dtype != DType::kBf16) return;
  // The last number is how many of every four rows have a label.
  for (const auto& [rows, features, classes, labelled] : std::vector<std::array<int32_t, 4>>{
           {1, 1, 2, 4}, {3, 5, 7, 0}, {11, 21, 1201, 2}, {701, 9, 13, 3}, {4, 391, 19, 4}}) {
    RandomStream random(1, 0);
    std::vector<int32_t> labels(rows);
    for (int32_t row = 0; row < rows; ++row)
      labels[row] = row % 4 < labelled ? static_cast<int32_t>(random.Below(classes)) : -1;
    const HostTensors inputs = {checker.Random({rows, features}, 1),
                                RandomTensor({classes, features}, 2, -0.3F, 0.3F),
                                IntegerTensor({rows}, labels), RandomTensor({1}, 3, 0.1F, 1)};
    // A device may round the weight and the logits' gradient to bf16 too.
    for (const int gradients : {0, 1, 2})
      checker.Check(LinearCrossEntropy{gradients}, inputs, checker.narrow() ? 0x1p17 : 128);
  }
}

}  // namespace

void CheckLanguageOperators(KernelChecker& checker) {
  for (const auto check : {CheckMaskedAttention, CheckLayers, CheckLinearLoss}) check(checker);
}

}  // namespace lockstep::ops
