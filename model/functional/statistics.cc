#include "model/functional/arrangement.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/layer_norm.h"
#include "ops/defs/softmax.h"

namespace lockstep::model {
namespace {

using ops::DType;

// Shaped to broadcast along axis 1 of x.
Tensor ByChannel(const Tensor& x, const Tensor& numbers) {
  Require(numbers.elements() == x[1], "has a tensor of ", numbers.elements(), " for ", x[1],
          " channels");
  Shape shape(x.rank() - 1, 1);
  shape[0] = x[1];
  return Reshape(numbers, shape);
}

// Reshapes it, unless it already starts with the samples and ends with `last`.
Value BySample(Network& network, Value x, int64_t last = 1) {
  const ops::TensorType type = network.type(x);
  const int64_t rows = type.elements() / last;
  const int64_t samples =
      rows % network.options().shard.samples == 0 ? network.options().shard.samples : 1;
  const bool fits = type.rank() > 1 && type[0] == samples && type.shape.back() == last;
  return fits ? x : network.Reshaped(x, {samples, rows / samples, last});
}

bool MayBeTrained(const Tensor& x) {
  return !x.is_declared || x.network->DeclarationOf(x).tensor.trained;
}

bool IsLiveStatistic(const Tensor& x) {
  return x.is_declared && !MayBeTrained(x) && !x.network->DeclarationOf(x).tensor.frozen;
}

// A layer that is called again in one pass starts from what the earlier calls left.
void AddChange(const Tensor& statistic, Value change, float momentum) {
  Network& network = *statistic.network;
  Network::Declared& entry = network.DeclarationOf(statistic);
  Require(entry.tensor.order == statistic.layout, "uses a running statistic in two ways");
  if (entry.change) {
    const ops::Unary decay = {{}, {Function::Kind::kAffine, 1 - momentum}};
    change = network.Apply(ops::Add{}, {network.Apply(decay, {*entry.change})[0], change})[0];
  }
  entry.change = change;
}

Tensor FusedBatchNorm(const Tensor& x, const BatchNormTensors& tensors, bool live, float epsilon,
                      float momentum) {
  Network& network = *x.network;
  Arrangement arrangement(x, Arrangement::Axes::kSplit);
  arrangement.MoveInnermost(1, 1);
  const auto arranged = [&](const Tensor& numbers) {
    return arrangement.OfInnermost(Reshape(ByChannel(x, numbers), {1, -1}));
  };
  std::vector<Value> inputs = {BySample(network, network.Plain(arrangement.Of(x)), x[1])};
  for (const Tensor* numbers : {&tensors.scale, &tensors.shift, &tensors.mean, &tensors.variance}) {
    inputs.push_back(network.Plain(arranged(*numbers), {x[1]}, DType::kF32));
  }
  if (!live)
    return arrangement.Restore(network.Apply(ops::BatchNormEval{epsilon}, inputs)[0], x.shape);
  inputs.push_back(network.shard_info());
  const std::vector<Value> outputs = network.Apply(ops::BatchNorm{epsilon, momentum}, inputs);
  AddChange(arranged(tensors.mean), outputs[2], momentum);
  AddChange(arranged(tensors.variance), outputs[3], momentum);
  return arrangement.Restore(outputs[0], x.shape);
}

}  // namespace

Tensor BatchNorm(const Tensor& x, const BatchNormTensors& tensors, double epsilon,
                 double momentum) {
  Require(x.rank() > 1, "needs an axis of channels");
  const auto& [scale, shift, mean, variance] = tensors;
  Network& network = *x.network;
  const bool live = network.training() && IsLiveStatistic(mean) && IsLiveStatistic(variance);
  // Unless it is live, it or its gradient needs constants for each channel.
  if (network.training() && !live) network.ReserveConstants(3 * x[1]);
  const auto small = static_cast<float>(epsilon);
  if (network.training() && !live && (MayBeTrained(scale) || MayBeTrained(shift))) {
    const auto filled = [&](float value) {
      return Constant(x, {x[1]}, std::vector<float>(x[1], value));
    };
    const Tensor plain = FusedBatchNorm(x, {filled(1), filled(0), mean, variance}, false, small, 0);
    const Tensor scaled = plain * ByChannel(x, scale);
    return scaled + ByChannel(x, shift);
  }
  const TraceNode step = {"BatchNormalization",
                          {x.step, scale.step, shift.step, mean.step, variance.step},
                          {{"epsilon", small}, {"momentum", static_cast<float>(1 - momentum)}}};
  return network.Traced({step}, [&] {
    return FusedBatchNorm(x, tensors, live, small, static_cast<float>(momentum));
  });
}

Tensor LayerNorm(const Tensor& x, int first, const Optional& scale, const Optional& shift,
                 double epsilon) {
  first = AxisOf(first, x.rank());
  const Shape own(x.shape.begin() + first, x.shape.end());
  const int64_t width = ops::Elements(own);
  Network& network = *x.network;
  const bool affine = scale || shift || network.options().export_trace != nullptr;
  std::vector<Tensor> numbers;
  TraceNode step = {"LayerNormalization",
                    {x.step},
                    {{"axis", int64_t{first}}, {"epsilon", static_cast<float>(epsilon)}}};
  for (const Optional* given : {&scale, &shift}) {
    if (!affine) break;
    if (!*given) network.ReserveConstants(width);
    numbers.push_back(*given
                          ? Reshape(Expand(**given, own), own)
                          : Constant(x, own, std::vector<float>(width, given == &scale ? 1 : 0)));
    step.inputs.emplace_back(numbers.back().step);
  }
  return network.Traced({step}, [&] {
    Arrangement arrangement(x, Arrangement::Axes::kSplit);
    arrangement.MoveInnermost(first, x.rank() - 1);
    std::vector<Value> inputs = {network.Plain(arrangement.Of(x), {x.elements() / width, width})};
    for (const Tensor& row : numbers)
      inputs.push_back(
          network.Plain(arrangement.OfInnermost(Reshape(row, {1, width})), {width}, DType::kF32));
    return arrangement.Restore(
        network.Apply(ops::LayerNorm{static_cast<float>(epsilon)}, inputs)[0], x.shape);
  });
}

Tensor RmsNorm(const Tensor& x, const Tensor& scale, double epsilon) {
  Network& network = *x.network;
  RequireNoExport(network, "RMSNorm");
  const int64_t width = x[-1];
  const std::vector inputs = {network.Plain(x, {x.elements() / width, width}),
                              network.Plain(scale, {width}, DType::kF32),
                              network.Apply(ops::Constant::Filled({width}, 0), {})[0]};
  const ops::LayerNorm op = {static_cast<float>(epsilon), /*centred=*/false};
  return network.Wrap(network.Apply(op, inputs)[0], x.shape);
}

Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& shift,
                 double epsilon) {
  Require(x.rank() > 1 && x[1] % groups == 0, "cannot cut its channels into ", groups, " groups");
  // Sums and broadcasts leave the channels where they are, which rows of a layer norm would not.
  const Shape whole = {x[0], groups, x[1] / groups, 1};
  const auto by_channel = [&](const Tensor& numbers) {
    return Reshape(Expand(numbers, whole), {x[0], x[1], 1});
  };
  const auto mean = [&](const Tensor& values) {
    return by_channel(
        Reduce(Reduction::kMean, Reshape(Reduce(Reduction::kMean, values, {2}), whole), {2}));
  };
  const Tensor pixels = Reshape(x, {x[0], x[1], -1});
  const Tensor centred = pixels - mean(pixels);
  const Tensor variance = Apply({Function::Kind::kAffine, 1, static_cast<float>(epsilon)},
                                mean(Apply({Function::Kind::kPower, 2}, centred)));
  const Tensor inv_std = Apply({Function::Kind::kPower, -0.5F}, variance);
  const Tensor scaled = centred * (inv_std * ByChannel(pixels, scale));
  return Reshape(scaled + ByChannel(pixels, shift), x.shape);
}

Tensor Softmax(const Tensor& x, int axis) {
  axis = AxisOf(axis, x.rank());
  return x.network->Traced({{"Softmax", {x.step}, {{"axis", int64_t{axis}}}}}, [&] {
    Arrangement arrangement(x, Arrangement::Axes::kSplit);
    arrangement.MoveInnermost(axis, axis);
    const Value rows = x.network->Plain(arrangement.Of(x), {x.elements() / x[axis], x[axis]});
    return arrangement.Restore(x.network->Apply(ops::Softmax{}, {rows})[0], x.shape);
  });
}

Tensor Dropout(const Tensor& x, double probability) {
  Network& network = *x.network;
  const ops::Dropout op = {{}, probability, network.NextRandomStream()};
  if (probability == 0) return x;
  return network.Traced({{"Dropout", {x.step, static_cast<float>(probability)}}}, [&] {
    if (!network.training()) return x;
    const Arrangement arrangement(x, Arrangement::Axes::kSplit);
    Value value = network.Plain(arrangement.Of(x));
    if (network.type(value)[0] != network.options().shard.samples) value = BySample(network, value);
    return arrangement.Restore(network.Apply(op, {value, network.shard_info()})[0], x.shape);
  });
}

Tensor StochasticDepth(const Tensor& x, double probability) {
  if (probability == 0 || !x.network->training()) return x;
  Shape shape(x.rank(), 1);
  shape[0] = x[0];
  return x * Dropout(Constant(x, shape, std::vector<float>(x[0], 1)), probability);
}

}  // namespace lockstep::model
