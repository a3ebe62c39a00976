#include <cmath>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

struct FloatOps {
  static float Splat(float a) { return a; }
  static float Add(float a, float b) { return a + b; }
  static float Sub(float a, float b) { return a - b; }
  static float Mul(float a, float b) { return a * b; }
  static float Div(float a, float b) { return a / b; }
  static float Sqrt(float a) { return std::sqrt(a); }
};

}  // namespace

void Run(const Update& op, const Signature& /*types*/, const Operands& at) {
  const StateSegments& segments = op.segments;
  float* state = at.output(0);
  for (int64_t i = 0; i < segments.size(); ++i) {
    const float sum = at.input(2) == nullptr ? at.input(1)[i] : at.input(1)[i] + at.input(2)[i];
    if (i < segments.parameters) {
      float unused = 0;
      UpdateWeight<FloatOps>(op.rule, *at.input<UpdateScalars>(0), sum, state[i],
                             op.rule.moments() >= 1 ? at.output(1)[i] : unused,
                             op.rule.moments() >= 2 ? at.output(2)[i] : unused);
    } else if (i < segments.parameters + segments.statistics) {
      state[i] += sum;
    } else {
      state[i] = sum;
    }
  }
}

}  // namespace lockstep::ops::reference
