#include "base/random.h"
#include "ops/reference/kernels.h"
#include "ops/shard_info.h"

namespace lockstep::ops::reference {
namespace {

template <class Element>
void Fill(const Signature& types, const Operands& at, Element element) {
  const int64_t count = types.outputs[0].elements();
  for (int64_t i = 0; i < count; ++i) at.output(0)[i] = element(i);
}

}  // namespace

void Run(const Add& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(at.input(0)[i] + at.input(1)[i], op.relu); });
}

void Run(const Relu& /*op*/, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(at.input(0)[i], true); });
}

void Run(const ReluGrad& /*op*/, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return at.input(1)[i] > 0 ? at.input(0)[i] : 0; });
}

void Run(const Unary& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(ValueOf<double>(op.function, at.input(0)[i])); });
}

void Run(const UnaryGrad& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) {
    return Finish(at.input(0)[i] * SlopeOf<double>(op.function, at.input(1)[i]));
  });
}

void Run(const Cast& /*op*/, const Signature& types, const Operands& at) {
  const float* factor = at.input(1);
  Fill(types, at, [&](int64_t i) { return factor ? at.input(0)[i] * *factor : at.input(0)[i]; });
}

void Run(const Dropout& op, const Signature& types, const Operands& at) {
  const ShardInfo& shard = *at.input<ShardInfo>(1);
  const int64_t size = types.inputs[0].elements() / types.inputs[0][0];
  for (int64_t sample = 0; sample < types.inputs[0][0]; ++sample) {
    RandomStream random(shard.seed, op.stream, shard.step,
                        shard.position + static_cast<uint32_t>(sample));
    for (int64_t i = sample * size; i < (sample + 1) * size; ++i) {
      at.output(0)[i] = random.Bits() >= op.threshold() ? at.input(0)[i] * op.scale() : 0;
    }
  }
}

}  // namespace lockstep::ops::reference
