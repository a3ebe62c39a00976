#include "ops/defs/indexing.h"

#include "model/functional/arrangement.h"

namespace lockstep::model {
namespace {

Tensor ApplyAlongMiddleAxis(const ops::Op& op, const Tensor& x, const Optional& indices = {}) {
  Network& network = *x.network;
  RequireNoExport(network, op.name());
  Require(x.rank() == 3, op.name(), " needs three axes");
  std::vector<Value> inputs = {network.Plain(x, x.shape)};
  if (indices) inputs.push_back(network.Plain(*indices, indices->shape, ops::DType::kI32));
  const Value y = network.Apply(op, inputs)[0];
  return network.Wrap(y, network.type(y).shape);
}

}  // namespace

Tensor Gather(const Tensor& x, const Tensor& indices) {
  return ApplyAlongMiddleAxis(ops::Gather{}, x, indices);
}

Tensor ScatterAdd(const Tensor& terms, const Tensor& indices, int64_t size) {
  return ApplyAlongMiddleAxis(ops::ScatterAdd{size}, terms, indices);
}

Tensor CumulativeSum(const Tensor& x) { return ApplyAlongMiddleAxis(ops::Scan{}, x); }

Tensor ArgSort(const Tensor& x, bool descending) {
  return ApplyAlongMiddleAxis(ops::Sort{descending}, x);
}

}  // namespace lockstep::model
