#include "model/tasks/regression.h"

#include "base/text.h"
#include "model/tasks/losses.h"

namespace lockstep::model {
namespace {

Tensor Row(const Tensor& outputs, const std::vector<double>& numbers, float otherwise) {
  std::vector<float> row(numbers.begin(), numbers.end());
  row.resize(outputs[1], otherwise);
  return Constant(outputs, {1, outputs[1]}, std::move(row));
}

}  // namespace

void Regression::Check(const Tensor& outputs) const {
  Supervised::Check(outputs);
  Require(scale_.means.empty() || outputs[1] == std::ssize(scale_.means), field(), ": ends in ",
          Count(outputs[1], "number"), ", but the data has ",
          Count(std::ssize(scale_.means), "target"));
}

Tensor Regression::Predictions(const Tensor& outputs) const {
  return outputs * Row(outputs, scale_.deviations, 1) + Row(outputs, scale_.means, 0);
}

Task::Results Regression::Finish(const Tensor& outputs, Value /*labels*/) const {
  Network& network = *outputs.network;
  const Tensor targets = TargetsInput(network, {outputs[1]});
  const auto each = [&](const Tensor& head) {
    return Reduce(Reduction::kMean, RegressionLoss(loss(), head - targets), {1});
  };
  const Tensor errors =
      Apply({Function::Kind::kAbs}, outputs - targets) * Row(outputs, scale_.deviations, 1);
  Results results = MeanOf(each, outputs, {Reduce(Reduction::kMean, errors, {1})});
  // The host puts them into their units, in double precision.
  results.outputs = network.Plain(outputs, outputs.shape);
  return results;
}

}  // namespace lockstep::model
