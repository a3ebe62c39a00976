#include "ops/defs/gate.h"

#include "ops/core/gradient.h"

namespace lockstep::ops {

void Gate::Differentiate(GradientBuilder& builder) const {
  const std::vector<Value> gradients = builder.Emit(
      GateGrad{function}, {builder.output_gradient(), builder.inputs()[0], builder.inputs()[1]});
  for (size_t i = 0; i < gradients.size(); ++i) builder.SetGradient(i, gradients[i]);
}

}  // namespace lockstep::ops
