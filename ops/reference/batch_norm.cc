#include "ops/defs/batch_norm.h"

#include <cmath>

#include "ops/defs/batch_norm_math.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

// The elements of one channel of a tensor.
struct Channel {
  Channel(const TensorType& type, int64_t index)
      : index(index), stride(type.shape.back()), values(type.elements() / stride) {}

  template <class Visit>
  void ForEach(Visit visit) const {
    for (int64_t i = 0; i < values; ++i) visit(index + i * stride);
  }

  template <class Term>
  double Mean(Term term) const {
    double sum = 0;
    ForEach([&](int64_t i) { sum += term(i); });
    return sum / static_cast<double>(values);
  }

  int64_t index;
  int64_t stride;
  int64_t values;
};

void Normalise(const Channel& channel, double mean, double variance, float epsilon,
               Function activation, const Operands& at) {
  const float* residual = at.input(6);
  const double scale = at.input(1)[channel.index] / std::sqrt(variance + epsilon);
  const double shift = at.input(2)[channel.index];
  channel.ForEach([&](int64_t i) {
    at.output(0)[i] = Finish(ValueOf(activation, (at.input(0)[i] - mean) * scale + shift +
                                                     (residual != nullptr ? residual[i] : -0.0)));
  });
}

}  // namespace

template <>
void Run(const BatchNorm& op, const Signature& types, const Operands& at) {
  const float* x = at.input(0);
  const int64_t channels = types.inputs[1][0];
  for (int64_t c = 0; c < channels; ++c) {
    const Channel channel(types.inputs[0], c);
    const double mean = channel.Mean([&](int64_t i) { return x[i]; });
    const double variance = channel.Mean([&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    Normalise(channel, mean, variance, op.epsilon, op.activation, at);
    const StatisticsRule rule = {op.epsilon, op.momentum, types.inputs[0][0], channel.values};
    const ChannelStatistics statistics =
        rule(mean, variance, at.input(3)[c], at.input(4)[c], *at.input<ShardInfo>(5));
    at.output(1)[c] = statistics.mean;
    at.output(1)[channels + c] = statistics.inv_std;
    at.output(2)[c] = statistics.mean_change;
    at.output(3)[c] = statistics.variance_change;
  }
}

template <>
void Run(const BatchNormEval& op, const Signature& types, const Operands& at) {
  for (int64_t c = 0; c < types.inputs[1][0]; ++c) {
    Normalise(Channel(types.inputs[0], c), at.input(3)[c], at.input(4)[c], op.epsilon,
              {op.relu ? Function::Kind::kRelu : Function::Kind::kIdentity}, at);
  }
}

template <>
void Run(const BatchNormGrad& op, const Signature& types, const Operands& at) {
  const int64_t channels = types.inputs[2][0];
  for (int64_t c = 0; c < channels; ++c) {
    const Channel channel(types.inputs[0], c);
    const double mean = at.input(3)[c];
    const double inv_std = at.input(3)[channels + c];
    const auto normalised = [&](int64_t i) { return (at.input(1)[i] - mean) * inv_std; };
    const auto dy = [&](int64_t i) {
      return at.input(0)[i] *
             SlopeOf(op.activation, normalised(i) * at.input(2)[c] + at.input(4)[c]);
    };
    const double mean_dy = channel.Mean(dy);
    const double mean_product = channel.Mean([&](int64_t i) { return dy(i) * normalised(i); });
    const double scale = at.input(2)[c] * inv_std;
    channel.ForEach([&](int64_t i) {
      at.output(0)[i] = Finish(scale * (dy(i) - mean_dy - normalised(i) * mean_product));
    });
    at.output(1)[c] = Finish(mean_product * static_cast<double>(channel.values));
    at.output(2)[c] = Finish(mean_dy * static_cast<double>(channel.values));
  }
}

}  // namespace lockstep::ops::reference
