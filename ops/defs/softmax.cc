#include "ops/defs/softmax.h"

#include "ops/core/gradient.h"
#include "ops/core/op.h"

namespace lockstep::ops {

void Softmax::Differentiate(GradientBuilder& builder) {
  builder.SetGradient(
      0, builder.Emit(SoftmaxGrad{}, {builder.output_gradient(), builder.outputs()[0]})[0]);
}

}  // namespace lockstep::ops
