#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/core/shard_info.h"
#include "ops/cpu/runtime/kernel.h"
#include "ops/defs/sample_score.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/loss.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/math-inl.h"
#include "ops/defs/loss.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

struct Softmax {
  float loss;
  // Of the exponentials.
  float sum;
  // What a logit exceeds its log-probability by.
  float offset;
};

// Leaves exp(logit - largest logit) in `exponentials`.
Softmax Exponentiate(const float* logits, int64_t classes, int32_t label, float smoothing,
                     float* exponentials) {
  const float largest = *std::max_element(logits, logits + classes);
  RowSum sums;
  RowSum shifted_sums;
  ForEachTerms(classes, [&](auto chunk, int part) HWY_ATTR {
    const Vector exponential = BoundedExp(hn::Sub(chunk.Load(logits, -INFINITY), Splat(largest)));
    chunk.Store(exponential, exponentials);
    sums.Add(part, exponential);
    shifted_sums.Add(part, hn::Sub(chunk.Load(logits, largest), Splat(largest)));
  });
  const float sum = sums.Total();
  const float log_sum = hn::GetLane(Logarithm(Splat(sum)));
  float loss = log_sum - (1 - smoothing) * (logits[label] - largest);
  if (smoothing != 0) loss -= smoothing * shifted_sums.Total() / static_cast<float>(classes);
  return {loss, sum, largest + log_sum};
}

int64_t RowsInTile(int64_t classes) { return std::max<int64_t>(1, kStreamingTile / classes); }

float Rank(const float* logits, int64_t classes, int32_t label) {
  const float own = logits[label];
  const int64_t behind =
      std::count_if(logits, logits + label, [own](float other) { return other < own; }) +
      std::count_if(logits + label + 1, logits + classes,
                    [own](float other) { return other <= own; });
  return static_cast<float>(classes - 1 - behind);
}

// Turns the exponentials in `gradient` into the gradient, and returns the loss.
float TowardTargets(const float* logits, const float* targets, int64_t classes, Softmax softmax,
                    float weight, float* gradient) {
  const auto mass = static_cast<float>(std::accumulate(targets, targets + classes, 0.0));
  double loss = 0;
  for (int64_t c = 0; c < classes; ++c) {
    loss += double{targets[c]} * (softmax.offset - logits[c]);
    gradient[c] = (mass * gradient[c] / softmax.sum - targets[c]) * weight;
  }
  return static_cast<float>(loss);
}

TiledKernel BuildCrossEntropy(float smoothing, int64_t samples, int64_t classes) {
  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    auto* losses = at.workspace.As<float>();
    float* ranks = losses + samples;
    const float weight = 1 / static_cast<float>(at.input<ShardInfo>(2)->batch_samples);
    tiles.ForEachPiece(samples, RowsInTile(classes), [&](Range rows) HWY_ATTR {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int32_t label = at.input<int32_t>(1)[row];
        const float* logits = at.input(0) + row * classes;
        float* gradient = at.output(1) + row * classes;
        const Softmax softmax = Exponentiate(logits, classes, label, smoothing, gradient);
        ranks[row] = Rank(logits, classes, label);
        if (const float* targets = at.input(3)) {
          losses[row] =
              TowardTargets(logits, targets + row * classes, classes, softmax, weight, gradient);
          continue;
        }
        losses[row] = softmax.loss;
        const float floor = smoothing / static_cast<float>(classes);
        for (int64_t c = 0; c < classes; ++c) {
          gradient[c] =
              (gradient[c] / softmax.sum - floor - (c == label ? 1 - smoothing : 0)) * weight;
        }
      }
    });
    const auto within = [&](float top) {
      const auto hits =
          std::count_if(ranks, ranks + samples, [&](float rank) { return rank < top; });
      return static_cast<float>(hits) * weight;
    };
    *at.output<StepAccuracy>(0) = {
        static_cast<float>(std::accumulate(losses, losses + samples, 0.0) * weight), within(1),
        within(5)};
  };
  return {.workspace_floats = 2 * samples, .run = run};
}

TiledKernel BuildScore(float smoothing, int64_t samples, int64_t classes) {
  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    tiles.ForEach(samples, [&](int64_t row, float* scratch) HWY_ATTR {
      const int32_t label = at.input<int32_t>(1)[row];
      const float* logits = at.input(0) + row * classes;
      at.output<SampleScore>(0)[row] = {
          Exponentiate(logits, classes, label, smoothing, scratch).loss,
          Rank(logits, classes, label)};
    });
  };
  return {.scratch_floats = classes, .run = run};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildCrossEntropy);
template <>
Built Build(const CrossEntropy& op, const Signature& types) {
  const TensorType& logits = types.inputs[0];
  return HWY_DYNAMIC_DISPATCH(BuildCrossEntropy)(op.label_smoothing, logits[0], logits[1]);
}

HWY_EXPORT(BuildScore);
template <>
Built Build(const Score& op, const Signature& types) {
  const TensorType& logits = types.inputs[0];
  return HWY_DYNAMIC_DISPATCH(BuildScore)(op.label_smoothing, logits[0], logits[1]);
}

}  // namespace lockstep::ops::cpu
#endif
