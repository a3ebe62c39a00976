#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/random.h"
#include "ops/conformance/conformance.h"
#include "ops/core/shard_info.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/defs/pool.h"
#include "ops/optim/update.h"

namespace lockstep::ops {
namespace {

HostTensor Shard() { return FromStruct(ShardInfo{0x123456789ABC, 17, 64, 101, 100}, DType::kI32); }

HostTensor Labels(int64_t samples, uint32_t classes) {
  RandomStream random(5, 0);
  HostTensor labels = {{{samples}, DType::kI32}, std::vector<float>(samples)};
  for (float& label : labels.values) label = std::bit_cast<float>(random.Below(classes));
  return labels;
}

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
      {{3, 7, 8, 24}, 10, {}},
      {{3, 1, 1, 24}, 10, {}},
      {{2, 9, 8, 16}, 16, {{3, 3}, {1, 1}, {2, 2}, {2, 2}}},
      {{2, 11, 8, 3}, 5, {{3, 2}, {2, 1}, {1, 4}, {3, 2}}},
      // Winograd: more squares than channels and fewer, several groups and blocks, and 5x5.
      {{9, 31, 30, 21}, 19, {{3, 3}, {1, 1}, {1, 1}}},
      {{4, 7, 7, 131}, 150, {{3, 3}, {1, 1}, {1, 1}}},
      {{7, 6, 8, 37}, 59, {{3, 3}, {1, 1}, {3, 0}}},
      {{3, 9, 8, 35}, 33, {{5, 5}, {1, 1}, {2, 1}}},
      // Products of windows: several blocks each way, and a split depth.
      {{13, 9, 10, 45}, 290, {{3, 3}, {2, 2}, {1, 1}}},
      {{5, 37, 35, 33}, 9, {{2, 3}, {2, 2}, {0, 1}}},
      // In bf16: Winograd, with ragged channels; a split depth; and several layers of depth.
      {{3, 20, 20, 67}, 69, {{3, 3}, {1, 1}, {1, 1}}},
      {{3, 75, 75, 8}, 32, {{3, 3}, {2, 2}, {1, 1}}},
      {{2, 5, 5, 71}, 35, {{3, 3}, {2, 1}, {1, 1}, {1, 2}}},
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

void CheckConvolution(KernelChecker& checker) {
  bool bias = false;
  for (const auto& [input, channels, window] : ConvCases()) {
    bias = !bias;
    const HostTensor x = checker.Random(input, 1);
    const HostTensor weight =
        checker.Random({channels, window.kernel.height, window.kernel.width, input[3]}, 2);
    HostTensors inputs = {x, weight};
    if (bias) inputs.push_back(RandomTensor({channels}, 3));
    const double roundings = RoundingsOfSum(window.kernel.area() * std::max(input[3], channels));
    checker.Check(Conv2d{window, true}, inputs, roundings);
    HostTensor dy =
        checker.Random(checker.Check(Conv2d{window}, inputs, roundings)[0].type.shape, 4);
    for (const bool sparse : {false, true}) {
      if (sparse) std::ranges::replace_if(dy.values, [](float v) { return v < 0.6F; }, 0);
      checker.Check(Conv2dInputGrad{window, ImageExtent(x.type), sparse}, {dy, weight}, roundings);
      checker.Check(Conv2dWeightGrad{window, bias && !checker.narrow(), sparse}, {dy, x},
                    RoundingsOfSum(dy.type.elements() / channels));
    }
  }
}

void CheckGroupedConvolution(KernelChecker& checker) {
  for (const auto& [depth, width, groups] : std::vector<std::array<int64_t, 3>>{
           {4, 4, 8}, {16, 32, 2}, {1, 1, 5}, {1, 1, 44}, {1, 2, 3}, {7, 3, 6}}) {
    for (const Window& window : {Window{{3, 3}, {1, 1}, {1, 1}}, Window{{3, 2}, {2, 2}, {1, 0}},
                                 Window{{5, 5}, {3, 1}, {6, 2}, {2, 1}}}) {
      const HostTensor x = checker.Random({2, 9, 11, depth * groups}, 1);
      const HostTensor weight =
          checker.Random({width * groups, window.kernel.height, window.kernel.width, depth}, 2);
      const HostTensor dy =
          checker.Random(checker
                             .Check(Conv2d{window, true, groups},
                                    {x, weight, RandomTensor({width * groups}, 4)}, 64)[0]
                             .type.shape,
                         3);
      checker.Check(Conv2dInputGrad{window, {9, 11}, false, groups}, {dy, weight}, 64);
      checker.Check(Conv2dWeightGrad{window, false, false, groups}, {dy, x}, 64);
    }
  }
}

// Enough rows for the CPU's tall product, with more than one tile each way and a split depth.
void CheckTallLinear(KernelChecker& checker) {
  for (const auto& [rows, inputs, outputs] : std::vector<std::array<int64_t, 3>>{
           {4301, 9, 24}, {3, 4303, 70}, {301, 410, 13}, {150, 11, 401}}) {
    const HostTensor x = checker.Random({rows, inputs}, 1);
    const HostTensor weight = checker.Random({outputs, inputs}, 2);
    const HostTensor dy = checker.Check(Linear{true}, {x, weight, RandomTensor({outputs}, 3)},
                                        RoundingsOfSum(inputs))[0];
    checker.Check(LinearInputGrad{}, {dy, weight}, RoundingsOfSum(outputs));
    checker.Check(LinearWeightGrad{!checker.narrow()}, {dy, x}, RoundingsOfSum(rows));
  }
}

void CheckLinear(KernelChecker& checker) {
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
    const HostTensor x = checker.Random({sizes[0], sizes[1]}, 1);
    const HostTensor weight = checker.Random({sizes[2], sizes[1]}, 2);
    const HostTensor dy = checker.Random({sizes[0], sizes[2]}, 3);
    HostTensors inputs = {x, weight};
    if (bias) inputs.push_back(RandomTensor({sizes[2]}, 4));
    for (const bool relu : {false, true})
      checker.Check(Linear{relu}, inputs, RoundingsOfSum(sizes[1]));
    checker.Check(LinearInputGrad{}, {dy, weight}, RoundingsOfSum(sizes[2]));
    checker.Check(LinearWeightGrad{bias && !checker.narrow()}, {dy, x}, RoundingsOfSum(sizes[0]));
  }
}

HostTensors BatchNormInputs(HostTensor x) {
  const Shape channels = {x.type.shape.back()};
  return {std::move(x),
          RandomTensor(channels, 2, 0.5, 2),
          RandomTensor(channels, 3),
          RandomTensor(channels, 4),
          RandomTensor(channels, 5, 2, 3),
          Shard()};
}

void CheckBatchNorm(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 5},
                                               {3, 1},
                                               {9, 67},
                                               {1, 3, 1, 2},
                                               {32, 10, 10, 20},
                                               {5, 31, 29, 3},
                                               {3, 4, 5, 300}}) {
    HostTensors inputs = BatchNormInputs(checker.Random(shape, 1));
    const double roundings = 4 * RoundingsOfSum(Elements(shape) / shape.back());
    using enum Function::Kind;
    for (const Function activation : {Function{}, Function{shape[0] % 2 == 1 ? kRelu : kSilu}}) {
      const HostTensor saved =
          checker.Check(BatchNorm{1e-3F, 0.3F, activation}, inputs, roundings)[1];
      checker.Check(BatchNormGrad{activation},
                    {checker.Random(shape, 6), inputs[0], inputs[1], saved, inputs[2]}, roundings);
    }
    inputs.pop_back();
    for (const bool relu : {false, true}) checker.Check(BatchNormEval{1e-3F, relu}, inputs, 8);
  }
}

// Subtracting the squared mean from the mean square would lose every digit here.
void CheckBatchNormKeepsASmallVarianceUnderALargeMean(KernelChecker& checker) {
  checker.Check(BatchNorm{}, BatchNormInputs(RandomTensor({8, 9, 9, 12}, 1, 999, 1001)), 2000);
}

void CheckMaxPool(KernelChecker& checker) {
  for (const int64_t channels : {1, 7, 20, 64}) {
    for (const Window& window : {Window{{2, 2}, {2, 2}}, Window{{3, 3}, {2, 2}, {1, 1}},
                                 Window{{2, 3}, {3, 1}, {0, 1}}, Window{{9, 7}, {9, 7}}}) {
      for (const Extent input : {Extent{9, 7}, Extent{10, 12}}) {
        HostTensor x = checker.Random({3, input.height, input.width, channels}, 1);
        // Few distinct values, so that windows have ties.
        for (float& value : x.values) value = std::floor(value * 3) - 0.5F;
        checker.Check(MaxPool2d{window, true}, {x}, 0);
        const Extent overhang = {input.height == 9 ? 1 : 0, 0};
        const HostTensors pooled = checker.Check(
            MaxPool2d{window, false,
                      window.kernel.height < window.stride.height ? Extent{0, 0} : overhang},
            {x}, 0);
        checker.Check(MaxPool2dGrad{window, input},
                      {checker.Random(pooled[0].type.shape, 2), pooled[1]}, 4);
      }
    }
  }
}

void CheckElementwise(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {3, 31}, {2, 5, 7, 9}, {7, 10007}}) {
    const HostTensor a = checker.Random(shape, 1);
    const HostTensor b = checker.Random(shape, 2);
    for (const bool relu : {false, true}) checker.Check(Add{{}, relu}, {a, b}, 0);
    checker.Check(ReluGrad{}, {b, checker.Check(Relu{}, {a}, 0)[0]}, 0);
    for (const double probability : {0.0, 0.25, 1.0}) {
      checker.Check(Dropout{{}, probability, 9}, {a, Shard()}, 0);
    }
  }
}

void CheckNanIsNeverHidden(KernelChecker& checker) {
  for (const int64_t channels : {3, 32}) {
    HostTensor x = checker.Random({2, 4, 4, channels}, 1);
    x.values[5 * channels] = NAN;
    checker.Check(Relu{}, {x}, 0);
    checker.Check(MaxPool2d{{{2, 2}, {2, 2}}, true}, {x}, 0);
    checker.Check(BatchNorm{.activation = {Function::Kind::kRelu}}, BatchNormInputs(x), 64);
    checker.Check(Conv2d{{{4, 4}}, true}, {x, checker.Random({channels, 4, 4, channels}, 2)}, 64);
    x.type.shape = {2, 16 * channels};
    checker.Check(Linear{true},
                  {x, checker.Random({channels, 16 * channels}, 2), RandomTensor({channels}, 3)},
                  64);
    if (x.type.dtype == DType::kBf16) {
      checker.Check(Linear{true, true}, {x, RandomTensor({channels, 16 * channels}, 2)}, 64);
    }
    checker.Check(Cast{DType::kScaledE4M3}, {x}, 0);
    x.type.dtype = DType::kF32;
    checker.Check(Score{}, {x, Labels(2, 3)}, 64);
  }
}

void CheckLoss(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 2}, {32, 10}, {5, 1003}, {300, 3}}) {
    const HostTensor labels = Labels(shape[0], static_cast<uint32_t>(shape[1]));
    HostTensor logits = RandomTensor(shape, 1, 95, 105);
    for (const float smoothing : {0.0F, 0.1F}) {
      checker.Check(CrossEntropy{smoothing}, {logits, labels, Shard()}, 128);
      checker.Check(Score{smoothing}, {logits, labels}, 128);
    }
    checker.Check(CrossEntropy{}, {logits, labels, Shard(), RandomTensor(shape, 2, 0, 0.3F)}, 128);
    for (float& logit : logits.values) logit = std::floor(logit / 4);
    checker.Check(Score{}, {logits, labels}, 128);
  }
}

void CheckUpdateAgreesToTheBit(KernelChecker& checker) {
  using enum OptimizerKind;
  for (const UpdateRule& rule :
       {UpdateRule{kSgd}, UpdateRule{kSgd, 5e-4, 0.9}, UpdateRule{kSgd, 0, 0.8, true},
        UpdateRule{kAdam}, UpdateRule{kAdam, 0.01}, UpdateRule{kAdamW, 0.01},
        UpdateRule{.kind = kAdam, .weight_decay = 0.01, .clip_norm = 1}, UpdateRule{kRmsprop},
        UpdateRule{kRmsprop, 0.01, 0.9}, UpdateRule{.kind = kRmsprop, .centered = true},
        UpdateRule{kAdadelta},
        UpdateRule{.kind = kAdagrad, .lr_decay = 0.1, .initial_accumulator = 1},
        UpdateRule{kLion, 0.01}, UpdateRule{kLamb, 0.01},
        UpdateRule{.kind = kMuon, .momentum = 0.95, .clip_norm = 1}, UpdateRule{kMuonStep, 0.1}}) {
    for (const StateSegments& segments :
         {StateSegments{1, 0, 0}, StateSegments{0, 3, 1}, StateSegments{45, 11, 1},
          StateSegments{20011, 130, 64}}) {
      HostTensors state = {RandomTensor({segments.size()}, 1),
                           RandomTensor({segments.parameters}, 2),
                           RandomTensor({segments.parameters}, 3, 0, 1)};
      UpdateScalars scalars = ScalarsFor(rule, 0.03, 4);
      scalars.gradient_scale = 0.3F;
      HostTensors inputs = {FromStruct(scalars, DType::kF32), RandomTensor({segments.size()}, 4)};
      if (segments.parameters > 8) {
        // A gradient whose square is denormal, and one that is itself.
        inputs[1].values[3] = 1e-19F;
        inputs[1].values[4] = 1e-40F;
        for (HostTensor& tensor : state) tensor.values[3] = tensor.values[4] = 0;
      }
      checker.Check(Update{rule, segments}, inputs, 0, state);
      inputs.push_back(RandomTensor({segments.size()}, 5));
      checker.Check(Update{rule, segments}, inputs, 0, state);
      scalars.skip = 1;
      inputs[0] = FromStruct(scalars, DType::kF32);
      checker.Check(Update{rule, segments}, inputs, 0, state);
    }
  }
}

// x86 and Arm disagree on flushing a result that rounds up to the smallest normal number.
void CheckMomentsDecayAlike(KernelChecker& checker) {
  const UpdateRule rule = {.kind = OptimizerKind::kSgd, .momentum = 1 - 0x1p-23};
  const HostTensor zeros = {{{1}}, {0}};
  const HostTensor moment = {{{1}}, {0x1.000002p-126F}};
  checker.Check(Update{rule, {1, 0, 0}},
                {FromStruct(ScalarsFor(rule, 0.03, 4), DType::kF32), zeros}, 0,
                {RandomTensor({1}, 1), moment, zeros});
}

void CheckTrustAgreesToTheBit(KernelChecker& checker) {
  const UpdateRule rule = {OptimizerKind::kLamb, 0.01};
  for (const int64_t size : {3, 1024, 40001}) {
    HostTensors inputs = {FromStruct(ScalarsFor(rule, 0.03, 4), DType::kF32),
                          RandomTensor({size}, 1), RandomTensor({size}, 2),
                          RandomTensor({size}, 3, 0, 1)};
    for (const uint64_t seed : {4, 5}) {
      inputs.push_back(RandomTensor({size}, seed));
      checker.Check(TrustRatio{}, {checker.Check(TrustSquares{rule}, inputs, 0)[0], inputs[0]}, 0);
    }
  }
}

void CheckClippingAgreesToTheBit(KernelChecker& checker) {
  for (const int64_t size : {1, 31, 1024, 1025, 70001}) {
    const HostTensors squares = checker.Check(SquareBlocks{}, {RandomTensor({size}, 1)}, 0);
    for (const float norm : {0.01F, 1e6F}) {
      checker.Check(Clip{norm}, squares, 0, {FromStruct(ScalarsFor({}, 0.03, 4), DType::kF32)});
    }
  }
}

void CheckLossScaling(KernelChecker& checker) {
  const HostTensor hyperparameters = FromStruct(StepHyperparameters{0.03, 0.01, 977}, DType::kI32);
  for (const double clip_norm : {0.0, 0.01}) {
    const Unscale op = {
        {.kind = OptimizerKind::kAdamW, .clip_norm = clip_norm, .growth_interval = 5}};
    for (const float square : {3e4F, NAN, std::numeric_limits<float>::infinity()}) {
      HostTensor squares = RandomTensor({70}, 1, 0, 1e3);
      squares.values[41] = square;
      for (const float clean_steps : {0.0F, 4.0F}) {
        checker.Check(
            op,
            {squares, FromStruct(LossScaler{1024, clean_steps, 3}, DType::kF32), hyperparameters},
            0);
      }
    }
  }
}

// From the least subnormals to beyond the largest half, with ties.
void CheckCasts(KernelChecker& checker) {
  using enum DType;
  for (const int64_t size : {1, 63, 64, 2051, 20000}) {
    HostTensor x = RandomTensor({size}, 1);
    for (int64_t i = 0; i < size; ++i) {
      const float value = i % 3 == 0 ? std::round(x.values[i] * 4096) / 4096 : x.values[i];
      x.values[i] = std::ldexp(value, static_cast<int>(i / 5 % 48) - 30);
    }
    for (const DType dtype : {kBf16, kF16, kScaledF16, kScaledE4M3}) {
      const HostTensor narrow = checker.Check(Cast{dtype}, {x}, 0)[0];
      checker.Check(Cast{dtype}, {x, {{{1}}, {0.3F}}}, 0);
      checker.Check(Cast{kF32}, {narrow}, 0);
      checker.Check(Add{}, {x, narrow}, 0);
    }
    // One multiplication each, by code that all CPUs share.
    for (const DType dtype : {kScaledI8, kScaledNf4}) {
      if (!checker.only_digests()) checker.Check(Cast{kF32}, {As(dtype, x)}, 0);
    }
  }
}

void CheckBiasGradient(KernelChecker& checker) {
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {32, 10}, {9, 13, 11, 64}, {3, 1030}}) {
    checker.Check(BiasGrad{}, {checker.Random(shape, 1, 0, 1)},
                  RoundingsOfSum(Elements(shape) / shape.back()));
  }
}

void CheckFp8Linear(KernelChecker& checker) {
  using enum DType;
  for (const Shape& sizes :
       std::vector<Shape>{{1, 1, 1}, {32, 64, 16}, {7, 250, 10}, {33, 17, 129}}) {
    const HostTensor x = As(kBf16, RandomTensor({sizes[0], sizes[1]}, 1, -30, 30));
    const HostTensor dy = As(kBf16, RandomTensor({sizes[0], sizes[2]}, 3, -1e-6, 1e-6));
    for (const DType stored : {kF32, kScaledF16, kScaledE4M3}) {
      const HostTensor weight = As(stored, RandomTensor({sizes[2], sizes[1]}, 2, -0.01, 0.01));
      checker.Check(Linear{false, true}, {x, weight}, 64);
      checker.Check(Linear{true, true}, {x, weight, RandomTensor({sizes[2]}, 4)}, 64);
      checker.Check(LinearInputGrad{true}, {dy, weight}, 64);
    }
    checker.Check(LinearWeightGrad{false, true}, {dy, x}, 64);
  }
}

void CheckPackedUpdate(KernelChecker& checker) {
  using enum DType;
  for (const Packing& packing :
       {Packing{kScaledF16}, Packing{kScaledF16, {kScaledE4M3, kScaledF16}}}) {
    for (const OptimizerKind kind : {OptimizerKind::kSgd, OptimizerKind::kAdamW}) {
      const UpdateRule rule = {
          .kind = kind, .weight_decay = 0.01, .momentum = 0.9, .packing = packing};
      const Shape size = {67 * kScaledBlock};
      const Update op = {rule, {.parameters = size[0], .packed = size[0]}};
      const HostTensors state = {RandomTensor(size, 1), RandomTensor(size, 2),
                                 RandomTensor(size, 3, 0, 1)};
      for (const DType sum : {kF32, kScaledE4M3}) {
        HostTensors inputs = {FromStruct(ScalarsFor(rule, 0.03, 4), kF32)};
        for (const uint64_t seed : {4, 5}) {
          inputs.push_back(As(sum, RandomTensor(size, seed)));
          checker.Check(op, inputs, 0, state);
        }
      }
    }
  }
}

}  // namespace

absl::Status KernelChecker::CheckAll() {
  for (const auto check : {CheckConvolution, CheckGroupedConvolution, CheckTallLinear, CheckLinear,
                           CheckTensorOperators, CheckBiasGradient, CheckBatchNorm, CheckMaxPool,
                           CheckElementwise, CheckNanIsNeverHidden, CheckLanguageOperators}) {
    check(*this);
  }
  if (options_.dtype == DType::kBf16) CheckFp8Linear(*this);
  if (options_.dtype != DType::kF32) return status();
  // Other back ends are not held to this.
  if (only_digests()) CheckMomentsDecayAlike(*this);
  for (const auto check :
       {CheckBatchNormKeepsASmallVarianceUnderALargeMean, CheckLoss, CheckCasts,
        CheckUpdateAgreesToTheBit, CheckPackedUpdate, CheckClippingAgreesToTheBit,
        CheckTrustAgreesToTheBit, CheckLossScaling}) {
    check(*this);
  }
  return status();
}

}  // namespace lockstep::ops
