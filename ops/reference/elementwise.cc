#include "ops/defs/elementwise.h"

#include <algorithm>
#include <bit>

#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/defs/fused.h"
#include "ops/defs/integer.h"
#include "ops/defs/random.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

template <class Element>
void Fill(const Signature& types, const Operands& at, Element element) {
  const int64_t count = types.outputs[0].elements();
  for (int64_t i = 0; i < count; ++i) at.output(0)[i] = element(i);
}

}  // namespace

template <>
void Run(const Add& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(at.input(0)[i] + at.input(1)[i], op.relu); });
}

template <>
void Run(const Relu& /*op*/, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(at.input(0)[i], true); });
}

template <>
void Run(const ReluGrad& /*op*/, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return at.input(1)[i] > 0 ? at.input(0)[i] : 0; });
}

template <>
void Run(const Unary& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) { return Finish(ValueOf<double>(op.function, at.input(0)[i])); });
}

template <>
void Run(const UnaryGrad& op, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) {
    return Finish(at.input(0)[i] * SlopeOf<double>(op.function, at.input(1)[i]));
  });
}

template <>
void Run(const Cast& /*op*/, const Signature& types, const Operands& at) {
  const float* factor = at.input(1);
  Fill(types, at, [&](int64_t i) { return factor ? at.input(0)[i] * *factor : at.input(0)[i]; });
}

template <>
void Run(const Convert& /*op*/, const Signature& types, const Operands& at) {
  Fill(types, at, [&](int64_t i) {
    return types.inputs[0].dtype == DType::kI32 ? static_cast<float>(at.input<int32_t>(0)[i])
                                                : std::bit_cast<float>(Truncated(at.input(0)[i]));
  });
}

template <>
void Run(const Fused& op, const Signature& /*types*/, const Operands& at) {
  std::vector<Address> values = at.inputs;
  std::vector<std::vector<float>> results;
  for (const Fused::Link& link : op.chain->links) {
    Operands own;
    for (const TensorType& type : link.types.outputs)
      own.outputs.emplace_back(results.emplace_back(type.elements()).data());
    for (const size_t input : link.inputs) own.inputs.push_back(values[input]);
    RunAny(link.op, link.types, own);
    for (size_t i = 0; i < own.outputs.size(); ++i) {
      const TensorType& type = link.types.outputs[i];
      const std::span result(own.output(i), type.elements());
      std::vector<float> rounded(result.size());
      Narrow(result, {rounded.data(), type.dtype});
      Widen({rounded.data(), type.dtype}, result);
      values.push_back(own.outputs[i]);
    }
  }
  for (size_t i = 0; i < at.outputs.size(); ++i)
    std::ranges::copy(results[op.chain->outputs[i]], at.output(i));
}

template <>
void Run(const Uniform& op, const Signature& /*types*/, const Operands& at) {
  const ShardInfo& shard = *at.input<ShardInfo>(0);
  for (uint32_t sample = 0; sample < op.shape[0]; ++sample) {
    RandomStream random(shard.seed, op.stream, shard.step,
                        sample + (op.shared ? shard.batch_position : shard.position));
    std::generate_n(at.output(0) + sample * op.shape[1], op.shape[1],
                    [&] { return random.Uniform(); });
  }
}

template <>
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
