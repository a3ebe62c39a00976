#include "model/tasks/classification.h"

#include "job/schema.h"
#include "model/functional.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/loss.h"

namespace lockstep::model {

Task::Results Classification::Build(Network& network) const {
  const ops::Schema schema = job::ImageSchema(options_.image);
  const std::string& field = options_.field;
  const Value labels = network.Input(schema[job::kLabelsField]);
  const Tensor images = Within(field, [&] {
    const Value pixels = network.Input(schema[job::kImagesField]);
    return network.Noting({{"Input"}}, [&] {
      const Value cast = network.Cast(pixels, network.dtype());
      return Permute(network.Wrap(cast, network.type(pixels).shape), {0, 3, 1, 2});
    });
  });
  const Tensor logits = options_.architecture(images);
  // A flattened image is the mark of a forgotten last layer.
  const bool flattened =
      field == "model.layers" && logits.rank() == 2 && logits.layout != Layout(logits.elements());
  Require(logits.rank() == 2 && logits[0] == images[0] && !flattened, field,
          ": must end in one score for each class, but ends in an image; finish with flatten and "
          "linear");
  const Value scores = network.Plain(logits, logits.shape);
  if (ExportTrace* trace = network.options().export_trace) {
    trace->output = logits.step;
    return {scores};
  }
  return Finish(network, scores, labels);
}

Task::Results Classification::Finish(Network& network, Value logits, Value labels) const {
  network.Enter("loss");
  network.SetDtype(ops::DType::kF32);
  const Value wide = network.Cast(logits, ops::DType::kF32);
  return network.training() ? AddLoss(network, wide, labels) : AddScores(network, wide, labels);
}

Task::Results Classification::AddLoss(Network& network, Value logits, Value labels) const {
  std::vector<Value> inputs = {logits, labels, network.shard_info()};
  if (options_.has_targets) {
    const int64_t classes = network.type(logits)[1];
    inputs.push_back(network.Input(job::ImageSchema({}, classes)[job::kTargetsField]));
  }
  const ops::CrossEntropy op = {options_.label_smoothing};
  const std::vector<Value> loss = network.Apply(op, inputs);
  Results results = {loss[0], {{logits, loss[1]}}, logits};
  for (const auto [head, weight] : network.auxiliaries()) {
    inputs[0] = head;
    const Value gradient = network.Apply(op, inputs)[1];
    results.seeds[head] =
        network.Apply(ops::Unary{{}, {Function::Kind::kAffine, weight}}, {gradient})[0];
  }
  return results;
}

Task::Results Classification::AddScores(Network& network, Value logits, Value labels) const {
  const int64_t samples = network.type(logits)[0];
  const Tensor scores = network.Wrap(
      network.Apply(ops::Score{options_.label_smoothing}, {logits, labels})[0], {samples, 2});
  const Tensor hits =
      Combine(Arithmetic::kLess, Slice(scores, 1, 1, 1), Constant(scores, {1, 2}, {1, 5}));
  const Tensor rows = Pad(Concat({Slice(scores, 1, 0, 1), hits}, 1), {0, 0}, {0, 3}, 1);
  return {network.Plain(rows, rows.shape), {}, logits};
}

}  // namespace lockstep::model
