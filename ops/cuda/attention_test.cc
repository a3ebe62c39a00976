// 16-bit attention as cuDNN takes it. The conformance suite's heads are too odd for that.

#include "ops/defs/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/core/shard_info.h"
#include "ops/cuda/test_subject.h"

// Only its fixture is wanted here.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);

namespace lockstep::ops::cuda {
namespace {

HostTensor ShardAt(int32_t step, int32_t position) {
  return IntegerTensor({kShardInfoWords}, {11, 0, step, position, 0, 0, 0, 0});
}

// The last run is the padding, which may be empty.
HostTensor SpansOf(const std::vector<int32_t>& lengths, bool causal) {
  std::vector<int32_t> spans;
  int32_t begin = 0;
  for (const int32_t length : lengths) {
    for (int32_t token = begin; token < begin + length; ++token)
      spans.insert(spans.end(), {begin, causal ? token + 1 : begin + length});
    begin += length;
  }
  return IntegerTensor({begin, 2}, spans);
}

class FusedAttentionTest : public Conformance {
 protected:
  // What the device gives, which is not compared with anything.
  HostTensors OnDevice(const Op& op, const HostTensors& inputs) {
    return KernelChecker(backend(), {.digests = true}).Check(op, inputs, 0);
  }

  bool IsFused(const Op& op, const HostTensors& inputs) {
    Types types;
    for (const HostTensor& input : inputs) types.push_back(input.type);
    const auto kernel = Must(backend().Compile(op, Must(op.SignatureFor(types))));
    return !kernel->engines().empty() && std::ranges::count(kernel->engines(), ';') == 1;
  }

  // The gradient with what the forward pass has saved, and without. dy is 0 for the last `padding`
  // tokens.
  void CheckBothWays(KernelChecker& checker, Attention op, HostTensors inputs,
                     int64_t padding = 0) {
    EXPECT_TRUE(IsFused(op, inputs));
    HostTensor dy = checker.Random(checker.Check(op, inputs, 64)[0].type.shape, 9);
    std::fill_n(dy.values.rbegin(), padding * dy.type[2], 0);
    op.saves = true;
    const HostTensors saved = OnDevice(op, inputs);
    inputs.insert(inputs.begin(), dy);
    op.saves = false;
    checker.Check(AttentionGrad{op, false}, inputs, 64);
    op.saves = true;
    inputs.insert(inputs.end(), saved.begin(), saved.end());
    checker.Check(AttentionGrad{op, false}, inputs, 64);
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, FusedAttentionTest,
                         testing::Values(CudaSubject("Gpu", false), CudaSubject("Emulator", true),
                                         CudaSubject("AmpereEmulator", true, kAmpereEmulator)),
                         SubjectName);

TEST_P(FusedAttentionTest, WholeSamples) {
  for (const DType dtype : {DType::kBf16, DType::kF16}) {
    KernelChecker checker = ExaminerFor(dtype);
    CheckBothWays(checker, {0.2F}, {checker.Random({2, 37, 3, 2, 16}, 1)});
    CheckBothWays(checker, {0.2F},
                  {checker.Random({2, 9, 4, 24}, 1), checker.Random({2, 70, 2, 24}, 2),
                   checker.Random({2, 70, 2, 8}, 3)});
    EXPECT_OK(checker.status());
  }
}

TEST_P(FusedAttentionTest, MasksThatHideWholeRows) {
  KernelChecker checker = ExaminerFor(DType::kBf16);
  for (const Shape& shape : std::vector<Shape>{{1, 1, 19, 141}, {2, 3, 19, 141}, {4, 1, 1, 141}}) {
    HostTensor bias = checker.Random(shape, 4, -2, 2);
    std::fill_n(bias.values.begin(), 141 + 130, -INFINITY);
    CheckBothWays(checker, {0.2F},
                  {checker.Random({4, 19, 3, 16}, 1), checker.Random({4, 141, 1, 16}, 2),
                   checker.Random({4, 141, 1, 16}, 3), bias});
  }
  EXPECT_OK(checker.status());
}

// As in some heads of Qwen2.5, with keys that end in the middle of a tile.
TEST_P(FusedAttentionTest, ScoresThatAreAllFarBelowZero) {
  KernelChecker checker = ExaminerFor(DType::kBf16);
  const Shape shape = {1, 192, 1, 16};
  HostTensors inputs = {checker.Random(shape, 1), checker.Random(shape, 2),
                        checker.Random(shape, 3), checker.Random({1, 1, 192, 192}, 4)};
  for (float& bias : inputs[3].values) bias -= 120;
  CheckBothWays(checker, {0.25F}, inputs);
  EXPECT_OK(checker.status());
}

TEST_P(FusedAttentionTest, SequencesEndToEnd) {
  struct Case {
    std::vector<int32_t> lengths;
    Sequences promise;
    int64_t window = 0;
  };
  KernelChecker checker = ExaminerFor(DType::kBf16);
  for (const auto& [lengths, promise, window] :
       {Case{{1, 70, 33, 0}, {3, 70, true}}, Case{{5, 2, 19, 260}, {3, 24, false}},
        Case{{30, 41, 9}, {2, 48, true}, 7},
        // One sample is empty; and too sparse a promise, and none, for which a mask takes their
        // place.
        Case{{20, 7, 45}, {3, 20, true}}, Case{{3, 9, 4, 2, 5, 1}, {5, 24, true}},
        Case{{8, 13, 0}, {}, 4}}) {
    const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    HostTensor values = checker.Random({1, tokens, 2, 16}, 3);
    // Then the padding's results are 0 whatever it sees.
    std::fill_n(values.values.rbegin(), lengths.back() * 2 * 16, 0);
    CheckBothWays(checker, {.scale = 0.2F, .window = window, .sequences = promise},
                  {checker.Random({1, tokens, 4, 16}, 1), checker.Random({1, tokens, 2, 16}, 2),
                   values, SpansOf(lengths, promise.causal)},
                  lengths.back());
  }
  EXPECT_OK(checker.status());
}

// cuDNN draws its own numbers, so values that are a unit matrix show the weights that it has kept.
TEST_P(FusedAttentionTest, DropoutFollowsTheShardAndIsTheSameInTheGradient) {
  constexpr int64_t kTokens = 64;
  const auto filled = [](const Shape& shape, float diagonal) {
    HostTensor tensor = {{shape, DType::kBf16}, std::vector<float>(kTokens * kTokens)};
    for (int64_t i = 0; i < kTokens; ++i) tensor.values[i * (kTokens + 1)] = diagonal;
    return tensor;
  };
  const Attention op = {1, {{}, 0.25, 9}};
  const HostTensor zeros = filled({1, kTokens, 1, kTokens}, 0);
  HostTensors inputs = {zeros, zeros, filled(zeros.type.shape, 1), ShardAt(3, 5)};
  const std::vector<float> weights = OnDevice(op, inputs)[0].values;
  EXPECT_NEAR(static_cast<double>(std::ranges::count(weights, 0.0F)) / kTokens / kTokens, 0.25,
              0.03);
  EXPECT_NEAR(std::reduce(weights.begin(), weights.end()) / kTokens, 1, 0.04);
  EXPECT_EQ(OnDevice(op, inputs)[0].values, weights);
  EXPECT_NE(OnDevice(Attention{1, {{}, 0.25, 10}}, inputs)[0].values, weights);
  for (const HostTensor& other : {ShardAt(4, 5), ShardAt(3, 6)})
    EXPECT_NE(OnDevice(op, {zeros, zeros, inputs[2], other})[0].values, weights);

  inputs.insert(inputs.begin(), filled({1, kTokens, kTokens}, 1));
  const std::vector<float> dv = OnDevice(AttentionGrad{op}, inputs)[2].values;
  for (int64_t i = 0; i < kTokens * kTokens; ++i)
    ASSERT_NEAR(dv[i], weights[i % kTokens * kTokens + i / kTokens], 1e-3) << i;
}

}  // namespace
}  // namespace lockstep::ops::cuda
