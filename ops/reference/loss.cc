#include "ops/defs/loss.h"

#include <algorithm>
#include <cmath>

#include "ops/core/shard_info.h"
#include "ops/defs/sample_score.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

// One sample's logits, and the distribution that they should give.
class SampleLogits {
 public:
  SampleLogits(const Signature& types, const Operands& at, int64_t sample, float smoothing)
      : classes_(types.inputs[0][1]),
        logits_(at.input(0) + sample * classes_),
        label_(at.input<int32_t>(1)[sample]),
        targets_(at.input(3) != nullptr ? at.input(3) + sample * classes_ : nullptr),
        smoothing_(smoothing) {
    const double largest = *std::max_element(logits_, logits_ + classes_);
    double sum = 0;
    for (int64_t c = 0; c < classes_; ++c) sum += std::exp(logits_[c] - largest);
    log_sum_ = largest + std::log(sum);
    for (int64_t c = 0; c < classes_; ++c) mass_ += Target(c);
  }

  double Loss() const {
    double loss = 0;
    for (int64_t c = 0; c < classes_; ++c) loss += Target(c) * (log_sum_ - logits_[c]);
    return loss;
  }

  double Gradient(int64_t c) const { return mass_ * std::exp(logits_[c] - log_sum_) - Target(c); }

  int64_t Rank() const {
    int64_t ahead = 0;
    for (int64_t c = 0; c < classes_; ++c) {
      const bool behind = c < label_ ? logits_[c] < logits_[label_] : logits_[c] <= logits_[label_];
      if (c != label_ && !behind) ++ahead;
    }
    return ahead;
  }

 private:
  double Target(int64_t c) const {
    if (targets_ != nullptr) return targets_[c];
    return smoothing_ / static_cast<double>(classes_) + (c == label_ ? 1 - smoothing_ : 0);
  }

  int64_t classes_;
  const float* logits_;
  int64_t label_;
  const float* targets_;
  double smoothing_;
  double log_sum_;
  double mass_ = 0;
};

}  // namespace

template <>
void Run(const CrossEntropy& op, const Signature& types, const Operands& at) {
  const int64_t classes = types.inputs[0][1];
  const double batch = at.input<ShardInfo>(2)->batch_samples;
  double loss = 0;
  double top1 = 0;
  double top5 = 0;
  for (int64_t sample = 0; sample < types.inputs[0][0]; ++sample) {
    const SampleLogits row(types, at, sample, op.label_smoothing);
    loss += row.Loss();
    if (row.Rank() < 1) ++top1;
    if (row.Rank() < 5) ++top5;
    for (int64_t c = 0; c < classes; ++c) {
      at.output(1)[sample * classes + c] = Finish(row.Gradient(c) / batch);
    }
  }
  *at.output<StepAccuracy>(0) = {Finish(loss / batch), Finish(top1 / batch), Finish(top5 / batch)};
}

template <>
void Run(const LinearCrossEntropy& op, const Signature& types, const Operands& at) {
  const int64_t classes = types.inputs[1][0];
  const int64_t features = types.inputs[1][1];
  const float* weight = at.input(1);
  const double scale = *at.input(3);
  double loss = 0;
  std::vector<double> dx(types.inputs[0].elements());
  std::vector<double> dweight(classes * features);
  for (int64_t row = 0; row < types.inputs[0][0]; ++row) {
    const int32_t label = at.input<int32_t>(2)[row];
    if (label < 0 || label >= classes) continue;
    const float* x = at.input(0) + row * features;
    std::vector<double> logits(classes);
    for (int64_t i = 0; i < classes * features; ++i)
      logits[i / features] += double{weight[i]} * x[i % features];
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - largest);
    loss += largest + std::log(sum) - logits[label];
    for (int64_t c = 0; c < classes; ++c) {
      const double slope = (std::exp(logits[c] - largest) / sum - (c == label ? 1 : 0)) * scale;
      for (int64_t i = 0; i < features; ++i) {
        dx[row * features + i] += slope * weight[c * features + i];
        dweight[c * features + i] += slope * x[i];
      }
    }
  }
  *at.output(0) = Finish(loss * scale);
  if (op.gradients > 0) Store(dx, at.output(1));
  if (op.gradients > 1) Store(dweight, at.output(2));
}

template <>
void Run(const Score& op, const Signature& types, const Operands& at) {
  for (int64_t sample = 0; sample < types.inputs[0][0]; ++sample) {
    const SampleLogits row(types, at, sample, op.label_smoothing);
    at.output<SampleScore>(0)[sample] = {Finish(row.Loss()), static_cast<float>(row.Rank())};
  }
}

}  // namespace lockstep::ops::reference
