#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/testing.h"
#include "ops/conformance.h"
#include "ops/shard_info.h"

namespace lockstep::ops {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

HostTensor Random(const Shape& shape, uint64_t seed, float low = -1, float high = 1) {
  return {{shape}, RandomFloats(Elements(shape), seed, low, high)};
}

template <class T>
HostTensor FromStruct(const T& value, DType dtype) {
  HostTensor tensor = {{{sizeof(T) / 4}, dtype}, std::vector<float>(sizeof(T) / 4)};
  std::memcpy(tensor.values.data(), &value, sizeof(T));
  return tensor;
}

HostTensor Shard() { return FromStruct(ShardInfo{0x123456789ABC, 17, 64, 101, 100}, DType::kI32); }

HostTensor Labels(int64_t samples, uint32_t classes) {
  RandomStream random(5, 0);
  HostTensor labels = {{{samples}, DType::kI32}, std::vector<float>(samples)};
  for (float& label : labels.values) label = std::bit_cast<float>(random.Below(classes));
  return labels;
}

// Rounding errors of a sum wander like a random walk.
double ForSumOf(int64_t terms) { return 8 + 2 * std::sqrt(static_cast<double>(terms)); }

struct ConvCase {
  Shape input;
  int64_t channels;
  Window window;
};

std::vector<ConvCase> ConvCases() {
  std::vector<ConvCase> cases = {
      {{1, 1, 1, 1}, 1, {}},
      {{3, 32, 32, 1}, 20, {{5, 5}}},
      {{5, 14, 14, 20}, 20, {{5, 5}}},
      {{3, 12, 11, 32}, 64, {{3, 3}}},
      {{2, 7, 10, 16}, 48, {{3, 3}, {1, 1}, {1, 1}}},
      {{5, 4, 13, 48}, 80, {{3, 3}, {1, 1}, {2, 0}}},
      {{2, 9, 9, 64}, 32, {{3, 3}, {2, 2}, {1, 1}}},
      {{2, 8, 8, 32}, 16, {{1, 1}, {2, 2}}},
      {{2, 19, 17, 3}, 33, {{7, 7}, {2, 2}, {3, 3}}},
      {{1, 4, 4, 80}, 112, {{3, 3}, {1, 1}, {2, 2}}},
      {{70, 3, 3, 5}, 7, {{3, 3}}},
      {{1, 2, 2, 16}, 16, {{1, 1}, {1, 1}, {2, 2}}},
  };
  RandomStream random(11, 0);
  const auto between = [&](uint32_t low, uint32_t high) -> int64_t {
    return low + random.Below(high - low + 1);
  };
  for (int i = 0; i < 20; ++i) {
    const Window window = {{between(1, 5), between(1, 5)},
                           {between(1, 3), between(1, 3)},
                           {between(0, 2), between(0, 2)}};
    const auto channels = [&] { return i % 4 == 0 ? 16 * between(1, 3) : between(1, 37); };
    cases.push_back(
        {{between(1, 4), between(5, 12), between(5, 12), channels()}, channels(), window});
  }
  return cases;
}

TEST_P(Conformance, Convolution) {
  bool bias = false;
  for (const auto& [input, channels, window] : ConvCases()) {
    bias = !bias;
    const HostTensor x = Random(input, 1);
    const HostTensor weight =
        Random({channels, window.kernel.height, window.kernel.width, input[3]}, 2);
    HostTensors inputs = {x, weight};
    if (bias) inputs.push_back(Random({channels}, 3));
    const double roundings = ForSumOf(window.kernel.area() * std::max(input[3], channels));
    Check(Conv2d{window, true}, inputs, roundings);
    HostTensor dy = Random(Check(Conv2d{window}, inputs, roundings)[0].type.shape, 4);
    for (const bool sparse : {false, true}) {
      if (sparse) std::ranges::replace_if(dy.values, [](float v) { return v < 0.6F; }, 0);
      Check(Conv2dInputGrad{window, ImageExtent(x.type), sparse}, {dy, weight}, roundings);
      Check(Conv2dWeightGrad{window, bias, sparse}, {dy, x},
            ForSumOf(dy.type.elements() / channels));
    }
  }
}

TEST_P(Conformance, GroupedConvolution) {
  for (const auto& [depth, width, groups] :
       std::vector<std::array<int64_t, 3>>{{4, 4, 8}, {16, 32, 2}, {1, 1, 5}, {7, 3, 6}}) {
    for (const Window& window : {Window{{3, 3}, {1, 1}, {1, 1}}, Window{{3, 2}, {2, 2}, {1, 0}}}) {
      const HostTensor x = Random({3, 9, 7, depth * groups}, 1);
      const HostTensor weight =
          Random({width * groups, window.kernel.height, window.kernel.width, depth}, 2);
      const HostTensor dy =
          Random(Check(Conv2d{window, true, groups}, {x, weight}, 64)[0].type.shape, 3);
      Check(Conv2dInputGrad{window, {9, 7}, false, groups}, {dy, weight}, 64);
      Check(Conv2dWeightGrad{window, false, false, groups}, {dy, x}, 64);
    }
  }
}

TEST_P(Conformance, GlobalAverage) {
  for (const Shape& shape : std::vector<Shape>{{1, 1, 1, 1}, {3, 7, 7, 130}, {40, 2, 3, 9}}) {
    const HostTensors means = Check(GlobalAverage{}, {Random(shape, 1, 0, 1)}, 32);
    Check(GlobalAverageGrad{{shape[1], shape[2]}}, means, 2);
  }
}

TEST_P(Conformance, Linear) {
  bool bias = false;
  for (const Shape& sizes : std::vector<Shape>{{1, 1, 1},
                                               {32, 784, 50},
                                               {32, 64, 10},
                                               {7, 2500, 13},
                                               {33, 17, 129},
                                               {5, 3, 1100},
                                               {130, 65, 25},
                                               {16, 48, 48}}) {
    bias = !bias;
    const HostTensor x = Random({sizes[0], sizes[1]}, 1);
    const HostTensor weight = Random({sizes[2], sizes[1]}, 2);
    const HostTensor dy = Random({sizes[0], sizes[2]}, 3);
    HostTensors inputs = {x, weight};
    if (bias) inputs.push_back(Random({sizes[2]}, 4));
    for (const bool relu : {false, true}) Check(Linear{relu}, inputs, ForSumOf(sizes[1]));
    Check(LinearInputGrad{}, {dy, weight}, ForSumOf(sizes[2]));
    Check(LinearWeightGrad{bias}, {dy, x}, ForSumOf(sizes[0]));
  }
}

HostTensors BatchNormInputs(HostTensor x) {
  const Shape channels = {x.type.shape.back()};
  return {std::move(x),        Random(channels, 2, 0.5, 2), Random(channels, 3),
          Random(channels, 4), Random(channels, 5, 2, 3),   Shard()};
}

TEST_P(Conformance, BatchNorm) {
  for (const Shape& shape : std::vector<Shape>{{1, 5},
                                               {3, 1},
                                               {9, 67},
                                               {1, 3, 1, 2},
                                               {32, 10, 10, 20},
                                               {5, 31, 29, 3},
                                               {3, 4, 5, 300}}) {
    HostTensors inputs = BatchNormInputs(Random(shape, 1));
    const double roundings = 4 * ForSumOf(Elements(shape) / shape.back());
    Check(BatchNorm{1e-3F, 0.3F, true}, inputs, roundings);
    const HostTensor saved = Check(BatchNorm{}, inputs, roundings)[1];
    Check(BatchNormGrad{}, {Random(shape, 6), inputs[0], inputs[1], saved}, roundings);
    inputs.pop_back();
    for (const bool relu : {false, true}) Check(BatchNormEval{1e-3F, relu}, inputs, 8);
  }
}

// Subtracting the squared mean from the mean square would lose every digit here.
TEST_P(Conformance, BatchNormKeepsASmallVarianceUnderALargeMean) {
  Check(BatchNorm{}, BatchNormInputs(Random({8, 9, 9, 12}, 1, 999, 1001)), 2000);
}

TEST_P(Conformance, MaxPool) {
  for (const int64_t channels : {1, 7, 20, 64}) {
    for (const Window& window : {Window{{2, 2}, {2, 2}}, Window{{3, 3}, {2, 2}, {1, 1}},
                                 Window{{2, 3}, {3, 1}, {0, 1}}, Window{{9, 7}, {9, 7}}}) {
      for (const Extent input : {Extent{9, 7}, Extent{10, 12}}) {
        HostTensor x = Random({3, input.height, input.width, channels}, 1);
        // Few distinct values, so that windows have ties.
        for (float& value : x.values) value = std::floor(value * 3) - 0.5F;
        Check(MaxPool2d{window, true}, {x}, 0);
        const HostTensors pooled = Check(MaxPool2d{window}, {x}, 0);
        Check(MaxPool2dGrad{window, input}, {Random(pooled[0].type.shape, 2), pooled[1]}, 4);
      }
    }
  }
}

TEST_P(Conformance, Elementwise) {
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {3, 31}, {2, 5, 7, 9}, {7, 10007}}) {
    const HostTensor a = Random(shape, 1);
    const HostTensor b = Random(shape, 2);
    for (const bool relu : {false, true}) Check(Add{{}, relu}, {a, b}, 0);
    Check(ReluGrad{}, {b, Check(Relu{}, {a}, 0)[0]}, 0);
    for (const double probability : {0.0, 0.25, 1.0}) {
      Check(Dropout{{}, probability, 9}, {a, Shard()}, 0);
    }
  }
}

TEST_P(Conformance, NanIsNeverHidden) {
  for (const int64_t channels : {3, 32}) {
    HostTensor x = Random({2, 4, 4, channels}, 1);
    x.values[5 * channels] = kNan;
    Check(Relu{}, {x}, 0);
    Check(MaxPool2d{{{2, 2}, {2, 2}}, true}, {x}, 0);
    Check(BatchNorm{.relu = true}, BatchNormInputs(x), 64);
    Check(Conv2d{{{4, 4}}, true}, {x, Random({channels, 4, 4, channels}, 2)}, 64);
    x.type.shape = {2, 16 * channels};
    Check(Linear{true}, {x, Random({channels, 16 * channels}, 2), Random({channels}, 3)}, 64);
    Check(Score{}, {x, Labels(2, 3)}, 64);
  }
}

TEST_P(Conformance, Loss) {
  for (const Shape& shape : std::vector<Shape>{{1, 2}, {32, 10}, {5, 1003}, {300, 3}}) {
    const HostTensor labels = Labels(shape[0], static_cast<uint32_t>(shape[1]));
    HostTensor logits = Random(shape, 1, 95, 105);
    for (const float smoothing : {0.0F, 0.1F}) {
      Check(CrossEntropy{smoothing}, {logits, labels, Shard()}, 128);
      Check(Score{smoothing}, {logits, labels}, 128);
    }
    Check(CrossEntropy{}, {logits, labels, Shard(), Random(shape, 2, 0, 0.3F)}, 128);
    for (float& logit : logits.values) logit = std::floor(logit / 4);
    Check(Score{}, {logits, labels}, 128);
  }
}

TEST_P(Conformance, UpdateAgreesToTheBit) {
  using enum OptimizerKind;
  for (const UpdateRule& rule :
       {UpdateRule{kSgd}, UpdateRule{kSgd, 5e-4, 0.9}, UpdateRule{kSgd, 0, 0.8, true},
        UpdateRule{kAdam}, UpdateRule{kAdam, 0.01}, UpdateRule{kAdamW, 0.01},
        UpdateRule{.kind = kAdam, .weight_decay = 0.01, .clip_norm = 1}}) {
    for (const StateSegments& segments :
         {StateSegments{1, 0, 0}, StateSegments{0, 3, 1}, StateSegments{45, 11, 1},
          StateSegments{20011, 130, 64}}) {
      HostTensors state = {Random({segments.size()}, 1), Random({segments.parameters}, 2),
                           Random({segments.parameters}, 3, 0, 1)};
      UpdateScalars scalars = ScalarsFor(rule, 0.03, 4);
      scalars.gradient_scale = 0.3F;
      HostTensors inputs = {FromStruct(scalars, DType::kF32), Random({segments.size()}, 4)};
      if (segments.parameters > 8) {
        // A gradient whose square is denormal, and one that is itself.
        inputs[1].values[3] = 1e-19F;
        inputs[1].values[4] = 1e-40F;
        for (HostTensor& tensor : state) tensor.values[3] = tensor.values[4] = 0;
      }
      Check(Update{rule, segments}, inputs, 0, state);
      inputs.push_back(Random({segments.size()}, 5));
      Check(Update{rule, segments}, inputs, 0, state);
    }
  }
}

TEST_P(Conformance, ClippingAgreesToTheBit) {
  for (const int64_t size : {1, 31, 1024, 1025, 70001}) {
    const HostTensors squares = Check(SquareBlocks{}, {Random({size}, 1)}, 0);
    for (const float norm : {0.01F, 1e6F}) {
      Check(Clip{norm}, squares, 0, {FromStruct(ScalarsFor({}, 0.03, 4), DType::kF32)});
    }
  }
}

TEST_P(Conformance, QueueKeepsItsOrder) {
  const std::unique_ptr<Buffer> buffer = Must(backend().Allocate(3 * kAlignment));
  const Address total = buffer->address();
  const Address term = total + kAlignment;
  const Address history = term + kAlignment;
  const auto add = Must(backend().Compile(Add{}, Must(SignatureOf(Add{}, Types(2, {{1}})))));
  const auto recording = Must(backend().Record({{{Launch{add.get(), {{total, term}, {total}}}}}}));
  std::vector<float> want;
  std::vector<float> value = {0};
  for (int64_t i = 0; i < 64; ++i) {
    value[0] = static_cast<float>(i);
    ASSERT_OK(backend().Upload(BytesOf(value), term));
    ASSERT_OK(recording->Replay());
    ASSERT_OK(backend().Copy(total, history + 4 * i, 4));
    want.push_back(value[0] * (value[0] + 1) / 2);
  }
  std::vector<float> got(64);
  ASSERT_OK(backend().Download(history, WritableBytesOf(got)));
  EXPECT_EQ(got, want);
}

}  // namespace
}  // namespace lockstep::ops
