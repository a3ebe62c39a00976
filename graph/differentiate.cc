#include "graph/differentiate.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include <absl/log/absl_check.h>

#include "ops/defs/elementwise.h"

namespace lockstep::graph {
namespace {

class NodeGradient : public ops::GradientBuilder {
 public:
  NodeGradient(Graph& graph, const Node& node, const std::set<Value>& wanted,
               std::map<Value, Value>& gradients)
      : graph_(graph), node_(node), wanted_(wanted), gradients_(gradients) {}

  const std::vector<Value>& inputs() const override { return node_.inputs; }
  const std::vector<Value>& outputs() const override { return node_.outputs; }
  Value output_gradient() const override { return gradients_.at(node_.outputs[0]); }
  ops::TensorType type(Value value) const override { return graph_.type(value); }
  bool Wants(size_t input) const override {
    return input < node_.inputs.size() && wanted_.contains(node_.inputs[input]);
  }

  std::vector<Value> Emit(ops::Op op, std::vector<Value> operands) override {
    absl::StatusOr<std::vector<Value>> results = graph_.Apply(std::move(op), std::move(operands));
    ABSL_CHECK_OK(results);
    return *std::move(results);
  }

  void SetGradient(size_t input, Value gradient) override {
    if (!Wants(input)) return;
    const auto [entry, is_first] = gradients_.emplace(node_.inputs[input], gradient);
    if (!is_first) entry->second = Emit(ops::Add{}, {entry->second, gradient})[0];
  }

 private:
  Graph& graph_;
  const Node& node_;
  const std::set<Value>& wanted_;
  std::map<Value, Value>& gradients_;
};

}  // namespace

std::map<Value, Value> Differentiate(Graph& graph, std::map<Value, Value> gradients,
                                     std::span<const Value> targets) {
  // A copy, since the graph grows below.
  const std::vector<Node> forward = graph.nodes();
  std::set<Value> wanted(targets.begin(), targets.end());
  for (const Node& node : forward) {
    if (std::ranges::any_of(node.inputs, [&](Value input) { return wanted.contains(input); })) {
      wanted.insert(node.outputs[0]);
    }
  }

  for (const Node& node : std::views::reverse(forward)) {
    if (!wanted.contains(node.outputs[0]) || !gradients.contains(node.outputs[0])) continue;
    graph.Enter({node.scope.layer, /*backward=*/true});
    NodeGradient builder(graph, node, wanted, gradients);
    ABSL_CHECK(node.op.Differentiate(builder)) << node.op.name() << " has no gradient";
  }

  const std::set<Value> asked(targets.begin(), targets.end());
  std::erase_if(gradients, [&](const auto& entry) { return !asked.contains(entry.first); });
  return gradients;
}

}  // namespace lockstep::graph
