#include "model/zoo/parts.h"

namespace lockstep::model::zoo {

Entry Mlp(const v1::ModelSpec& model) {
  const auto build = [model](const Module& root, const Tensor& inputs, int64_t outputs) {
    Tensor x = Flatten(inputs);
    for (int i = 0; i < model.widths_size(); ++i)
      x = Dropout(Relu((root / "hidden" / i).Linear(x, model.widths(i))), model.dropout());
    return (root / "head").AsHead().Linear(x, outputs);
  };
  return {"mlp", "head", build};
}

}  // namespace lockstep::model::zoo
