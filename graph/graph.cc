#include "graph/graph.h"

#include <utility>

namespace lockstep::graph {

Value Graph::Input(ops::TensorType type, Place place) {
  values_.push_back({std::move(type), place});
  return value_count() - 1;
}

absl::StatusOr<std::vector<Value>> Graph::Apply(ops::Op op, std::vector<Value> inputs) {
  ASSIGN_OR_RETURN(ops::Signature signature, op.SignatureFor(TypesOf(inputs)));
  std::vector<Value> outputs;
  outputs.reserve(signature.outputs.size());
  for (ops::TensorType& type : signature.outputs) outputs.push_back(NewValue(std::move(type)));
  nodes_.push_back({std::move(op), std::move(inputs), outputs, scope_});
  return outputs;
}

ops::Signature Graph::signature(const Node& node) const {
  return {TypesOf(node.inputs), TypesOf(node.outputs)};
}

ops::Types Graph::TypesOf(const std::vector<Value>& values) const {
  ops::Types types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(type(value));
  return types;
}

}  // namespace lockstep::graph
