#include "graph/narrow_base.h"

#include <map>
#include <utility>

#include "ops/defs/elementwise.h"
#include "ops/defs/indexing.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"

namespace lockstep::graph {
namespace {

bool WidensItself(const Graph& graph, const Node& node, size_t input) {
  const ops::Signature types = graph.signature(node);
  if (types.inputs[input].dtype != ops::DType::kF32 || node.op.FactorFormat(types, input))
    return false;
  if (node.op.Is<ops::Gather>()) return input == 0;
  return input == 1 && (node.op.Is<ops::Linear>() || node.op.Is<ops::LinearInputGrad>() ||
                        node.op.Is<ops::LinearCrossEntropy>());
}

}  // namespace

void ReadNarrowBase(Graph& graph, std::span<const ops::DType> stored, bool widens_weights) {
  // The values that are a narrow tensor of the base, but for their shape and type.
  std::map<Value, Place> aliases;
  for (Value value = 0; value < graph.value_count(); ++value) {
    const Place place = graph.place(value);
    if (place.space == Space::kBase && ops::IsNarrow(stored[place.offset])) aliases[value] = place;
  }
  if (aliases.empty()) return;
  for (Node& node : std::exchange(graph.nodes(), {})) {
    if (node.inputs.size() == 1 && aliases.contains(node.inputs[0]) &&
        graph.place(node.outputs[0]).space == Space::kArena) {
      // A second cast would skip the rounding of the first.
      const bool is_first_cast =
          node.op.Is<ops::Cast>() && !ops::IsNarrow(graph.type(node.inputs[0]).dtype);
      if (is_first_cast || graph.IsView(node)) {
        aliases[node.outputs[0]] = aliases[node.inputs[0]];
        continue;
      }
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!aliases.contains(node.inputs[i])) continue;
      const Place place = aliases[node.inputs[i]];
      const ops::TensorType wanted = graph.type(node.inputs[i]);
      const bool as_stored =
          wanted.dtype == stored[place.offset] || (widens_weights && WidensItself(graph, node, i));
      const Value narrow = graph.Input({wanted.shape, stored[place.offset]}, place);
      node.inputs[i] = as_stored ? narrow : graph.NewValue(wanted);
      if (!as_stored)
        graph.nodes().push_back({ops::Cast{wanted.dtype}, {narrow}, {node.inputs[i]}, node.scope});
    }
    graph.nodes().push_back(std::move(node));
  }
}

}  // namespace lockstep::graph
