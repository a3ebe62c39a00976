#include "ops/defs/gate.h"

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

template <>
void Run(const Gate& op, const Signature& types, const Operands& at) {
  for (int64_t i = 0; i < types.inputs[0].elements(); ++i)
    at.output(0)[i] = Finish(ValueOf<double>(op.function, at.input(0)[i]) * at.input(1)[i]);
}

template <>
void Run(const GateGrad& op, const Signature& types, const Operands& at) {
  for (int64_t i = 0; i < types.inputs[0].elements(); ++i) {
    const double dy = at.input(0)[i];
    const double gate = at.input(1)[i];
    at.output(0)[i] = Finish(dy * at.input(2)[i] * SlopeOf(op.function, gate));
    at.output(1)[i] = Finish(dy * ValueOf(op.function, gate));
  }
}

}  // namespace lockstep::ops::reference
