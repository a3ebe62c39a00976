// The cases of the operators that know nothing of images.

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <memory>

#include "ops/conformance/conformance.h"
#include "ops/core/shard_info.h"
#include "ops/defs/attention.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/indexing.h"
#include "ops/defs/integer.h"
#include "ops/defs/layer_norm.h"
#include "ops/defs/random.h"
#include "ops/defs/softmax.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::ops {
namespace {

void CheckFunctions(KernelChecker& checker) {
  using enum Function::Kind;
  for (const Function function : std::vector<Function>{{kIdentity},
                                                       {kAbs},
                                                       {kAffine, -2, 0.5},
                                                       {kClip, 0, 6},
                                                       {kElu, 0.7F},
                                                       {kCos},
                                                       {kErf},
                                                       {kExpm1},
                                                       {kFloor},
                                                       {kLog1p},
                                                       {kSin},
                                                       {kExp},
                                                       {kGelu},
                                                       {kGeluTanh},
                                                       {kHardSigmoid, 0.25, 0.5},
                                                       {kHardSwish},
                                                       {kLeakyRelu, 0.1F},
                                                       {kLog},
                                                       {kPower, 2},
                                                       {kPower, 3},
                                                       {kPower, 0.5},
                                                       {kPower, -1},
                                                       {kPower, -0.5},
                                                       {kPower, 1.7F},
                                                       {kRelu},
                                                       {kSigmoid},
                                                       {kSilu},
                                                       {kSoftplus},
                                                       {kTanh}}) {
    // Narrow ranges test the small values, and wide ones the tails. Halves end at 65,504.
    for (const float reach : {0.05F, 8.0F,
                              function.kind == kExp || function.kind == kExpm1 ? 10.0F
                              : function.kind == kPower                        ? 30.0F
                                                                               : 200.0F}) {
      const bool has_pole = function.kind == kLog || function.kind == kLog1p ||
                            (function.kind == kPower && function.a < 1);
      HostTensor x = checker.Random({3, 87}, 1, has_pole ? reach / 2 : -reach, reach);
      checker.Check(UnaryGrad{{}, function}, {checker.Random({3, 87}, 2), x}, 32);
      x.values[5] = NAN;
      checker.Check(Unary{{}, function}, {x}, 32);
    }
    // Where processors' own instructions are apt to differ.
    HostTensor edges = checker.Random({22}, 1);
    edges.values = {0, FLT_TRUE_MIN, FLT_MIN, 1e-20F, 1, 3, 88.5F, 1e6F, 3e9F, FLT_MAX, INFINITY};
    for (size_t i = 0, count = edges.values.size(); i < count; ++i)
      edges.values.push_back(-edges.values[i]);
    if (!checker.only_digests()) continue;
    checker.Check(Unary{{}, function}, {edges}, 0);
    checker.Check(UnaryGrad{{}, function}, {checker.Random({22}, 2), edges}, 0);
  }
}

void CheckBroadcasting(KernelChecker& checker) {
  using enum Arithmetic;
  int next = 0;
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{1}, {1}},
                                                                 {{9001}, {9001}},
                                                                 {{5, 63, 44}, {5, 1, 44}},
                                                                 {{3, 3001}, {3, 1}},
                                                                 {{1, 1, 9}, {4, 7, 9}},
                                                                 {{2, 1, 5, 1}, {1, 3, 1, 11}}}) {
    const HostTensor left = checker.Random(a, 1, 0.5, 2);
    const HostTensor right = checker.Random(b, 2, 0.5, 2);
    const Shape shape = checker.Check(Binary{kMultiply}, {left, right}, 0)[0].type.shape;
    checker.Check(Binary{next++ % 2 == 0 ? kSubtract : kDivide}, {left, right}, 0);
    checker.Check(Broadcast{shape}, {right}, 0);
  }
  HostTensor a = checker.Random({5, 19}, 1, -3, 3);
  HostTensor b = checker.Random({1, 19}, 2, -3, 3);
  for (HostTensor* tensor : {&a, &b}) {
    for (float& value : tensor->values) value = std::floor(value) + 1;
    tensor->values[tensor->type[0]] = NAN;
  }
  for (const Arithmetic kind : {kAdd, kMaximum, kMinimum, kLess, kEqual, kKeep}) {
    checker.Check(Binary{kind}, {a, b}, 0);
  }
  for (float& exponent : b.values) exponent = std::isnan(exponent) ? 0.5F : std::abs(exponent);
  checker.Check(Binary{kPower}, {a, b}, 16);
}

void CheckReductions(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{
           {1, 1, 1}, {3, 49, 130}, {1, 2100, 12}, {9, 777, 1}, {1, 20011, 1}, {2, 3, 2100}}) {
    HostTensor x = checker.Random(shape, 1, 0, 1);
    checker.Check(Reduce{{1, 2}, 0.25F}, {x}, RoundingsOfSum(shape[1]));
    checker.Check(Reduce{{1, 2}}, {x, checker.Random(shape, 2, 0, 1)}, RoundingsOfSum(shape[1]));
    x.values.back() = NAN;
    checker.Check(Reduce{{1, 2}, 1, true}, {x}, 0);
  }
}

void CheckCopies(KernelChecker& checker) {
  const HostTensor x = checker.Random({6, 35, 44}, 1);
  const HostTensor other = checker.Random({6, 35, 3}, 2);
  for (const StridedCopy& op : std::vector<StridedCopy>{
           {{9240}, {{0, 0, 0, {{9240, 1, 1}}}}},
           {{6, 44, 35}, {{0, 0, 0, {{6, 1540, 1540}, {44, 1, 35}, {35, 44, 1}}}}},
           {{35, 6, 44}, {{0, 0, 0, {{35, 44, 264}, {6, 1540, 44}, {44, 1, 1}}}}},
           {{210, 11}, {{0, 43, 0, {{210, 44, 11}, {11, -3, 1}}}}},
           {{210, 88}, {{0, 0, 1, {{9240, 1, 2}}}}, -2},
           {{210, 47},
            {{0, 0, 0, {{210, 44, 47}, {44, 1, 1}}}, {1, 0, 44, {{210, 3, 47}, {3, 1, 1}}}}}}) {
    checker.Check(op, {x, other}, 0);
  }
  SparseMatrix matrix = {35};
  for (int64_t target = 0; target < 50; ++target) {
    for (int64_t term = 0; term < target % 5; ++term)
      matrix.Add((target * term + 1) % 35, 0.5 + 0.1 * static_cast<double>(term));
    matrix.EndRow();
  }
  for (const HostTensor& input : {x, other})
    checker.Check(SparseMatMul{std::make_shared<SparseMatrix>(matrix)}, {input}, 8);
  checker.Check(Constant{x.type.shape, std::make_shared<std::vector<float>>(x.values)}, {}, 0);
}

void CheckRows(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {2, 35, 7}, {50, 200}, {3, 1031}}) {
    const HostTensor x = checker.Random(shape, 1, 3, 9);
    const HostTensor dy = checker.Random(shape, 2);
    const HostTensor scale = RandomTensor({shape.back()}, 3);
    const HostTensor saved = checker.Check(LayerNorm{}, {x}, 64)[1];
    checker.Check(LayerNorm{0.1F}, {x, scale, RandomTensor({shape.back()}, 4)}, 64);
    if (shape.back() > 1) {
      checker.Check(LayerNormGrad{}, {dy, x, saved}, 64);
      checker.Check(LayerNormGrad{}, {dy, x, saved, scale}, 64);
    }
    HostTensor scores = checker.Random(shape, 5, 95, 105);
    if (shape.back() > 1) scores.values[1] = -INFINITY;
    checker.Check(SoftmaxGrad{}, {dy, checker.Check(Softmax{}, {scores}, 32)[0]}, 32);
    scores.values[0] = NAN;
    checker.Check(Softmax{}, {scores}, 32);
  }
}

void CheckMatMul(KernelChecker& checker) {
  for (const auto& [batch, rows, depth, columns] : std::vector<std::array<int64_t, 4>>{
           {1, 1, 1, 1}, {3, 13, 17, 21}, {1, 157, 40, 70}, {2, 7, 401, 9}}) {
    for (const bool left : {false, true}) {
      for (const bool right : {false, true}) {
        checker.Check(
            MatMul{left, right},
            {checker.Random(left ? Shape{batch, depth, rows} : Shape{batch, rows, depth}, 1),
             checker.Random(right ? Shape{batch, columns, depth} : Shape{batch, depth, columns},
                            2)},
            RoundingsOfSum(depth));
      }
    }
  }
}

void CheckAttention(KernelChecker& checker) {
  for (const auto& [batch, tokens, heads, width] : std::vector<std::array<int64_t, 4>>{
           {4, 9, 3, 5}, {2, 17, 2, 32}, {2, 101, 1, 8}, {2, 131, 1, 9}}) {
    HostTensors inputs = {checker.Random({batch, tokens, 3, heads, width}, 1)};
    for (const bool bias : {false, true}) {
      if (bias) inputs.push_back(checker.Random({batch / 2, heads, tokens, tokens}, 2));
      HostTensors backward = inputs;
      backward.insert(backward.begin(),
                      checker.Random(checker.Check(Attention{0.4F}, inputs, 64)[0].type.shape, 3));
      checker.Check(AttentionGrad{{0.4F}}, backward, 64);
    }
  }
}

HostTensor SomeShard() {
  return FromStruct(ShardInfo{.seed = 11, .step = 3, .position = 5}, DType::kI32);
}

// Separate operands, with shared heads, other widths and lengths, masks and dropout.
void CheckGeneralAttention(KernelChecker& checker) {
  for (const auto& [queries, keys, shared, bias_heads, bias_rows] :
       std::vector<std::array<int64_t, 5>>{{7, 13, 2, 1, 1}, {99, 21, 4, 4, 99}, {5, 5, 1, 1, 5}}) {
    for (const double dropout : {0.0, 0.3}) {
      const Attention op = {.scale = 0.4F,
                            .dropout = {{}, dropout, 9},
                            .rows_per_sample = std::min<int64_t>(shared, 2)};
      HostTensors inputs = {checker.Random({2, queries, 4, 6}, 1),
                            checker.Random({2, keys, shared, 6}, 2),
                            checker.Random({2, keys, shared, 9}, 3),
                            checker.Random({2, bias_heads, bias_rows, keys}, 4)};
      // All of the first row is masked, and some of the next.
      std::fill_n(inputs[3].values.begin(), keys + 2, -INFINITY);
      if (dropout > 0) inputs.push_back(SomeShard());
      HostTensors backward = inputs;
      backward.insert(backward.begin(),
                      checker.Random(checker.Check(op, inputs, 64)[0].type.shape, 5));
      checker.Check(AttentionGrad{op, shared != 1}, backward, 64);
    }
  }
}

HostTensor RandomIntegers(const Shape& shape, uint64_t seed, float low, float high) {
  HostTensor tensor = As(DType::kI32, RandomTensor(shape, seed, low, high));
  for (float& value : tensor.values) value = std::bit_cast<float>(Truncated(std::floor(value)));
  return tensor;
}

void CheckIntegers(KernelChecker& checker) {
  if (checker.narrow()) return;
  const HostTensor a = RandomIntegers({3, 5, 8}, 1, -9, 9);
  for (int kind = 0; kind <= static_cast<int>(IntegerArithmetic::kXor); ++kind) {
    checker.Check(IntegerBinary{static_cast<IntegerArithmetic>(kind)},
                  {a, RandomIntegers({1, 5, kind % 2 == 0 ? 8 : 1}, 2, -3, 3)}, 0);
  }
  checker.Check(Convert{}, {a}, 0);
  checker.Check(Broadcast{{3, 5, 8}}, {RandomIntegers({3, 1, 8}, 3, 0, 9)}, 0);
  HostTensor x = RandomTensor({9001}, 1, -3e9, 3e9);
  x.values[0] = NAN;
  checker.Check(Convert{}, {x}, 0);
  for (const bool shared : {false, true})
    checker.Check(Uniform{{3, 8203}, 7, shared}, {SomeShard()}, 0);
}

void CheckIndexing(KernelChecker& checker) {
  if (checker.narrow()) return;
  for (const auto& [table, indices] : std::vector<std::pair<Shape, Shape>>{
           {{1, 1100, 37}, {1, 50, 1}}, {{6, 9, 1}, {6, 1, 1}}, {{3, 4, 5}, {1, 11, 5}}}) {
    const auto size = static_cast<float>(table[1]);
    const HostTensor x = RandomTensor(table, 1);
    // The second set has some that are out of range.
    for (const float beyond : {0.0F, 2.0F}) {
      const HostTensor places = RandomIntegers(indices, 2, -beyond, size + beyond);
      const Shape terms = checker.Check(Gather{}, {x, places}, 0)[0].type.shape;
      checker.Check(ScatterAdd{table[1]}, {RandomTensor(terms, 3), places}, 0);
    }
  }
  for (const Shape& shape : std::vector<Shape>{{5, 33, 1}, {2, 7, 1030}}) {
    HostTensor x = RandomTensor(shape, 1);
    x.values[4] = x.values[9];
    x.values.back() = NAN;
    for (const HostTensor& input : {x, RandomIntegers(shape, 2, -4, 4)}) {
      for (const bool backwards : {false, true}) {
        checker.Check(Scan{backwards}, {input}, 0);
        checker.Check(Sort{backwards}, {input}, 0);
      }
    }
  }
}

}  // namespace

void CheckTensorOperators(KernelChecker& checker) {
  for (const auto check :
       {CheckFunctions, CheckBroadcasting, CheckReductions, CheckCopies, CheckRows, CheckMatMul,
        CheckAttention, CheckGeneralAttention, CheckIntegers, CheckIndexing}) {
    check(checker);
  }
}

}  // namespace lockstep::ops
