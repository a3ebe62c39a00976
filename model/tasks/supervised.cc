#include "model/tasks/supervised.h"

#include <utility>

#include "job/metrics.h"
#include "job/schema.h"
#include "model/functional.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::model {

Supervised::Supervised(const v1::JobSpec& spec, Body body)
    : body_(std::move(body)), loss_(spec.loss()), metric_names_(job::StepMetricsOf(spec)) {}

void Supervised::Check(const Tensor& outputs) const {
  // A flattened image is the mark of a forgotten last layer.
  const bool flattened = field() == "model.layers" && outputs.rank() == 2 &&
                         outputs.layout != Layout(outputs.elements());
  Require(
      outputs.rank() == 2 && outputs[0] == outputs.network->options().shard.samples && !flattened,
      field(),
      ": must end in one score for each class, but ends in an image; finish with flatten and "
      "linear");
}

Task::Results Supervised::Build(Network& network) const {
  const auto [outputs, labels] = body_.forward(network);
  Check(outputs);
  if (ExportTrace* trace = network.options().export_trace) {
    const Tensor predictions = Predictions(outputs);
    trace->output = predictions.step;
    return {network.Plain(predictions, predictions.shape)};
  }
  // Images lie channels-last, and stay so.
  const Tensor last = outputs.rank() == 4 ? Permute(outputs, {0, 2, 3, 1}) : outputs;
  const Value narrow = network.Plain(last, last.shape);
  network.Enter("loss");
  network.SetDtype(ops::DType::kF32);
  return Finish(Wide(network, narrow), labels);
}

Tensor Supervised::Wide(Network& network, Value value) {
  return network.Wrap(network.Cast(value, ops::DType::kF32), Shape(network.type(value).shape));
}

Tensor Supervised::TargetsInput(Network& network, const Shape& sample) {
  return Wide(network, network.Input(job::TargetsField(sample)));
}

Task::Results Supervised::MeanOf(const SampleLoss& loss, const Tensor& outputs,
                                 std::vector<Tensor> metrics) {
  Network& network = *outputs.network;
  const Tensor losses = loss(outputs);
  metrics.insert(metrics.begin(), losses);
  const Tensor rows = Concat(metrics, 1);
  if (!network.training()) {
    const Tensor counted = Pad(rows, {0, 0}, {0, rows[1]}, 1);
    return {network.Plain(counted, counted.shape)};
  }
  const double share = 1 / static_cast<double>(network.options().shard.batch_samples);
  Results results = {network.Plain(Reduce(Reduction::kSum, rows, {0}) * share, {rows[1]})};
  const auto seed = [&](const Tensor& each, double weight) {
    results.seeds[network.Plain(each, each.shape)] =
        network.Apply(ops::Constant::Filled(each.shape, static_cast<float>(weight * share)), {})[0];
  };
  seed(losses, 1);
  for (const auto [head, weight] : network.auxiliaries()) seed(loss(Wide(network, head)), weight);
  return results;
}

}  // namespace lockstep::model
