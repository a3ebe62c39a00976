#include <vector>

#include "model/functional/arrangement.h"

namespace lockstep::model {
namespace {

// The gradient of a slice is as large as what it was cut from, so cutting in halves keeps the
// backward pass from growing with the square of the steps.
void SplitSteps(const Tensor& x, std::vector<Tensor>& steps) {
  if (x[0] == 1) return steps.push_back(Reshape(x, {x[1], x[2]}));
  for (const int64_t half : {0, 1}) {
    const Range own = EvenPart(x[0], 2, half);
    const Tensor part = Slice(x, 0, own.begin, own.size());
    SplitSteps(
        x.network->Traced({{"Identity", {part.step}}},
                          [&] { return x.network->Wrap(x.network->Plain(part), part.shape); }),
        steps);
  }
}

// With PyTorch's order of the gates.
void RunCell(Cell cell, const Tensor& input_gates, const Tensor& hidden_gates, Tensor& hidden,
             Tensor& memory) {
  const int64_t width = hidden[1];
  const auto gate = [&](const Tensor& all, int64_t index) {
    return Slice(all, 1, index * width, width);
  };
  if (cell == Cell::kGru) {
    const Tensor gates =
        Apply(kSigmoid, Slice(input_gates, 1, 0, 2 * width) + Slice(hidden_gates, 1, 0, 2 * width));
    const Tensor candidate =
        Apply(kTanh, gate(input_gates, 2) + gate(gates, 0) * gate(hidden_gates, 2));
    const Tensor kept = gate(gates, 1) * (hidden - candidate);
    hidden = candidate + kept;
    return;
  }
  const Tensor sums = input_gates + hidden_gates;
  if (cell != Cell::kLstm) {
    hidden = Apply(cell == Cell::kTanh ? kTanh : kRelu, sums);
    return;
  }
  const Tensor gates = Apply(kSigmoid, sums);
  const Tensor candidate = Apply(kTanh, gate(sums, 2));
  const Tensor kept = gate(gates, 1) * memory;
  memory = kept + gate(gates, 0) * candidate;
  hidden = gate(gates, 3) * Apply(kTanh, memory);
}

}  // namespace

Tensor Recurrent(Cell cell, const RecurrentInputs& inputs, bool backwards) {
  Tensor hidden = inputs.hidden;
  Tensor memory = inputs.memory;
  Require(inputs.projected.rank() == 3 && hidden.rank() == 2 && inputs.weight.rank() == 2,
          "needs steps of batches of features");
  std::vector<Tensor> steps;
  SplitSteps(inputs.projected, steps);
  for (size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[backwards ? steps.size() - 1 - i : i];
    RunCell(cell, step, Linear(hidden, inputs.weight, inputs.bias), hidden, memory);
    step = Reshape(hidden, {1, hidden[0], hidden[1]});
  }
  steps.push_back(Reshape(memory, steps[0].shape));
  return Concat(steps, 0);
}

}  // namespace lockstep::model
