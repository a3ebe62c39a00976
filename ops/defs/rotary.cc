#include "ops/defs/rotary.h"

#include "ops/core/gradient.h"

namespace lockstep::ops {

void Rotary::Differentiate(GradientBuilder& builder) const {
  builder.SetGradient(
      0, builder.Emit(Rotary{{}, !backwards}, {builder.output_gradient(), builder.inputs()[1]})[0]);
}

}  // namespace lockstep::ops
