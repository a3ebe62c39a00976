#include "model/tasks/classification.h"

#include <utility>

#include "job/recipe.h"
#include "job/schema.h"
#include "model/tasks/losses.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/integer.h"
#include "ops/defs/loss.h"

namespace lockstep::model {

namespace {

// [samples, 1]
Tensor AsFloats(Network& network, Value labels) {
  return network.Wrap(network.Apply(ops::Convert{}, {labels})[0], {network.type(labels)[0], 1});
}

}  // namespace

Classification::Classification(const v1::JobSpec& spec, Body body)
    : Supervised(spec, std::move(body)),
      is_softmax_(spec.loss().kind() == "cross_entropy"),
      has_targets_(job::HasSoftTargets(spec)) {}

Task::Results Classification::Finish(const Tensor& outputs, Value labels) const {
  Network& network = *outputs.network;
  const Value logits = network.Plain(outputs, outputs.shape);
  if (is_softmax_ && network.training()) return CrossEntropy(network, logits, labels);

  const double smoothing = loss().label_smoothing();
  const Tensor scores =
      network.Wrap(network.Apply(ops::Score{static_cast<float>(smoothing)}, {logits, labels})[0],
                   {outputs[0], 2});
  const Tensor hits =
      Combine(Arithmetic::kLess, Slice(scores, 1, 1, 1), Constant(scores, {1, 2}, {1, 5}));
  SampleLoss each = [&](const Tensor&) { return Slice(scores, 1, 0, 1); };
  if (!is_softmax_) {
    const int64_t classes = outputs[1];
    const Tensor targets = has_targets_ && network.training()
                               ? TargetsInput(network, {classes})
                               : Affine(OneHot(AsFloats(network, labels), classes), 1 - smoothing,
                                        smoothing / static_cast<double>(classes));
    each = [this, targets](const Tensor& head) {
      return Reduce(Reduction::kMean, SigmoidLoss(loss(), head, targets), {1});
    };
  }
  Results results = MeanOf(each, outputs, {hits});
  results.outputs = logits;
  return results;
}

Task::Results Classification::CrossEntropy(Network& network, Value logits, Value labels) const {
  std::vector<Value> inputs = {logits, labels, network.shard_info()};
  if (has_targets_) inputs.push_back(network.Input(job::TargetsField({network.type(logits)[1]})));
  const ops::CrossEntropy op = {static_cast<float>(loss().label_smoothing())};
  const std::vector<Value> found = network.Apply(op, inputs);
  Results results = {found[0], {{logits, found[1]}}, logits};
  for (const auto [head, weight] : network.auxiliaries()) {
    inputs[0] = head;
    const Value gradient = network.Apply(op, inputs)[1];
    results.seeds[head] =
        network.Apply(ops::Unary{{}, {Function::Kind::kAffine, weight}}, {gradient})[0];
  }
  return results;
}

Task::Results MultiLabel::Finish(const Tensor& outputs, Value /*labels*/) const {
  Network& network = *outputs.network;
  const double smoothing = loss().label_smoothing();
  const Tensor targets = Affine(TargetsInput(network, {outputs[1]}), 1 - smoothing, smoothing / 2);
  const auto each = [&](const Tensor& head) {
    return Reduce(Reduction::kMean, SigmoidLoss(loss(), head, targets), {1});
  };
  Results results = MeanOf(each, outputs, {});
  results.outputs = network.Plain(outputs, outputs.shape);
  return results;
}

}  // namespace lockstep::model
