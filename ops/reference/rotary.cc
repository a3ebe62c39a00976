#include "ops/defs/rotary.h"

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

template <>
void Run(const Rotary& op, const Signature& types, const Operands& at) {
  const TensorType& type = types.inputs[0];
  const int64_t half = type[2] / 2;
  for (int64_t head = 0; head < type.rows(); ++head) {
    const float* cos_sin = at.input(1) + head / type[1] * type[2];
    for (int64_t i = 0, low = head * type[2]; i < half; ++i, ++low) {
      const double cosine = cos_sin[i];
      const double sine = op.backwards ? -cos_sin[half + i] : cos_sin[half + i];
      const double a = at.input(0)[low];
      const double b = at.input(0)[low + half];
      at.output(0)[low] = Finish(a * cosine - b * sine);
      at.output(0)[low + half] = Finish(b * cosine + a * sine);
    }
  }
}

}  // namespace lockstep::ops::reference
