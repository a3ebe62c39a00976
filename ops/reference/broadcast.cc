#include "ops/defs/broadcast.h"

#include <vector>

#include "ops/defs/integer.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

// Which element of a tensor of shape `own` is repeated as element `index` of `whole`.
int64_t SourceOf(int64_t index, const Shape& whole, const Shape& own) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = whole.size(); axis-- > 0; index /= whole[axis]) {
    source += index % whole[axis] % own[axis] * stride;
    stride *= own[axis];
  }
  return source;
}

}  // namespace

template <>
void Run(const Binary& op, const Signature& types, const Operands& at) {
  const TensorType& y = types.outputs[0];
  for (int64_t i = 0, count = y.elements(); i < count; ++i) {
    const double a = at.input(0)[SourceOf(i, y.shape, types.inputs[0].shape)];
    const double b = at.input(1)[SourceOf(i, y.shape, types.inputs[1].shape)];
    at.output(0)[i] = Finish(ValueOf(op.kind, a, b));
  }
}

template <>
void Run(const IntegerBinary& op, const Signature& types, const Operands& at) {
  const TensorType& y = types.outputs[0];
  for (int64_t i = 0, count = y.elements(); i < count; ++i) {
    at.output<int32_t>(0)[i] =
        ValueOf(op.kind, at.input<int32_t>(0)[SourceOf(i, y.shape, types.inputs[0].shape)],
                at.input<int32_t>(1)[SourceOf(i, y.shape, types.inputs[1].shape)]);
  }
}

template <>
void Run(const Broadcast& op, const Signature& types, const Operands& at) {
  for (int64_t i = 0, count = Elements(op.shape); i < count; ++i) {
    at.output(0)[i] = at.input(0)[SourceOf(i, op.shape, types.inputs[0].shape)];
  }
}

template <>
void Run(const Reduce& op, const Signature& types, const Operands& at) {
  const TensorType& x = types.inputs[0];
  std::vector<double> results(types.outputs[0].elements(), op.largest ? -INFINITY : 0);
  for (int64_t i = 0, count = x.elements(); i < count; ++i) {
    double& result = results[SourceOf(i, x.shape, types.outputs[0].shape)];
    const double term = double{op.scale} * at.input(0)[i] * (at.input(1) ? at.input(1)[i] : 1);
    result = ValueOf(op.largest ? Arithmetic::kMaximum : Arithmetic::kAdd, result, term);
  }
  Store(results, at.output(0));
}

}  // namespace lockstep::ops::reference
