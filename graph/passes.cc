#include "graph/passes.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <utility>

#include "ops/defs/attention.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/conv.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/defs/pool.h"

namespace lockstep::graph {
namespace {

// Who writes and who reads each value.
class UseDefs {
 public:
  explicit UseDefs(Graph& graph)
      : graph_(graph), producers_(graph.value_count()), readers_(graph.value_count()) {
    for (Node& node : graph.nodes()) {
      producers_[node.outputs[0]] = &node;
      for (const Value input : node.inputs) ++readers_[input];
    }
  }

  // The node whose first output is `node`'s first input, or null.
  Node* Producer(const Node& node) const {
    const auto input = node.inputs.empty() ? producers_.size() : node.inputs[0];
    return input < producers_.size() ? producers_[input] : nullptr;
  }

  // The same, but only if nothing else can see that value.
  Node* SingleUseProducer(const Node& node) const {
    Node* producer = Producer(node);
    const Value input = node.inputs[0];
    const bool sole = producer != nullptr && readers_[input] == 1;
    return sole && graph_.place(input).space == Space::kArena ? producer : nullptr;
  }

 private:
  const Graph& graph_;
  std::vector<Node*> producers_;
  std::vector<int> readers_;
};

template <class T>
bool Is(const Node* node) {
  return node != nullptr && node->op.Is<T>();
}

// `node` is a sum with a ReLU. `was_read` has the values that the nodes before it read.
void FuseResidual(Node& node, const UseDefs& uses, const std::vector<bool>& was_read) {
  for (int turn = 0; turn < 2; ++turn) {
    // Where both terms are normalised, either will do.
    std::swap(node.inputs[0], node.inputs[1]);
    Node* norm = uses.SingleUseProducer(node);
    if (!Is<ops::BatchNorm>(norm) || norm->op.As<ops::BatchNorm>()->activation != ops::Function{})
      continue;
    if (std::ranges::any_of(norm->outputs, [&](Value output) { return was_read[output]; }))
      continue;
    norm->op.Edit<ops::BatchNorm>([](auto& it) { it.activation = {ops::Function::Kind::kRelu}; });
    norm->inputs.push_back(node.inputs[1]);
    norm->outputs[0] = node.outputs[0];
    // It takes the sum's place, by when the residual exists.
    node = *norm;
    norm->outputs.clear();
    return;
  }
}

}  // namespace

std::vector<bool> RemoveDeadNodes(Graph& graph, std::span<const Value> roots) {
  std::vector<bool> needed(graph.value_count());
  for (const Value root : roots) needed[root] = true;
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](Value value) {
      return needed[value] || graph.place(value).space != Space::kArena;
    });
  };
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (is_dead(node)) continue;
    for (const Value input : node.inputs) needed[input] = true;
  }
  std::erase_if(graph.nodes(), is_dead);
  return needed;
}

void DropUnreadGradients(Graph& graph, const std::vector<bool>& needed) {
  for (Node& node : graph.nodes()) {
    node.op.Edit<ops::LinearCrossEntropy>([&](auto& loss) {
      for (; loss.gradients > 0; --loss.gradients, node.outputs.pop_back()) {
        const Value last = node.outputs.back();
        if (needed[last] || graph.place(last).space != Space::kArena) return;
      }
    });
  }
}

void FuseActivations(Graph& graph) {
  const UseDefs uses(graph);
  for (Node& node : graph.nodes()) {
    const auto* unary = node.op.As<ops::Unary>();
    Node* producer =
        unary != nullptr || Is<ops::Relu>(&node) ? uses.SingleUseProducer(node) : nullptr;
    if (!Is<ops::BatchNorm>(producer)) continue;
    if (producer->op.As<ops::BatchNorm>()->activation != ops::Function{}) continue;
    producer->op.Edit<ops::BatchNorm>([&](auto& norm) {
      norm.activation = unary ? unary->function : ops::Function{ops::Function::Kind::kRelu};
    });
    producer->outputs[0] = node.outputs[0];
    node.outputs.clear();
  }
  std::erase_if(graph.nodes(), [](const Node& node) { return node.outputs.empty(); });
}

void FoldBroadcasts(Graph& graph) {
  std::map<Value, Value> sources;
  for (Node& node : graph.nodes()) {
    if (Is<ops::Broadcast>(&node)) sources[node.outputs[0]] = node.inputs[0];
    const auto* add = node.op.As<ops::Add>();
    if (add == nullptr || add->relu || graph.type(node.inputs[0]) != graph.type(node.inputs[1]))
      continue;
    if (sources.contains(node.inputs[0])) std::swap(node.inputs[0], node.inputs[1]);
    if (!sources.contains(node.inputs[1])) continue;
    node.inputs[1] = sources[node.inputs[1]];
    node.op = ops::Binary{ops::Arithmetic::kAdd};
  }
}

void SinkReluBelowPooling(Graph& graph) {
  // The swap leaves each later node's input with the same producer and number of readers.
  const UseDefs uses(graph);
  for (Node& second : graph.nodes()) {
    if (!Is<ops::MaxPool2d>(&second)) continue;
    Node* first = uses.SingleUseProducer(second);
    if (!Is<ops::Relu>(first)) continue;
    const Value result = second.outputs[0];
    const Value pooled = graph.NewValue(graph.type(result));
    Scope scope = std::move(first->scope);
    *first = {second.op, first->inputs, {pooled, second.outputs[1]}, second.scope};
    second = {ops::Relu{}, {pooled}, {result}, std::move(scope)};
  }
}

void FuseRelu(Graph& graph) {
  const UseDefs uses(graph);
  for (Node& node : graph.nodes()) {
    if (!Is<ops::Relu>(&node)) continue;
    Node* producer = uses.SingleUseProducer(node);
    if (producer == nullptr || !producer->op.AbsorbRelu()) continue;
    producer->outputs[0] = node.outputs[0];
    node.outputs.clear();
  }
  std::erase_if(graph.nodes(), [](const Node& node) { return node.outputs.empty(); });
}

void BypassWeightCasts(Graph& graph, bool fp16) {
  using enum ops::DType;
  const UseDefs uses(graph);
  const auto is_plain = [&](const Node& product) {
    const ops::Signature types = graph.signature(product);
    const ops::DType dtype = types.inputs[0].dtype;
    return (dtype == kBf16 || (fp16 && dtype == kF16)) && !product.op.FactorFormat(types, 0);
  };
  // By the values that are their casts.
  std::map<Value, Value> weights;
  for (Node& node : graph.nodes()) {
    if (Is<ops::Cast>(&node) && node.inputs.size() == 1) {
      const Value from = node.inputs[0];
      if (IsWeight(graph.place(from).space) && graph.type(from).dtype == kF32)
        weights[node.outputs[0]] = from;
      Node* producer = uses.SingleUseProducer(node);
      if ((Is<ops::LinearWeightGrad>(producer) || Is<ops::Conv2dWeightGrad>(producer)) &&
          is_plain(*producer) && graph.type(node.outputs[0]).dtype == kF32) {
        producer->outputs[0] = node.outputs[0];
        node.outputs.clear();
      }
    } else if (Is<ops::Reshape>(&node) && weights.contains(node.inputs[0])) {
      weights[node.outputs[0]] = weights[node.inputs[0]];
    } else if ((Is<ops::Linear>(&node) || Is<ops::LinearInputGrad>(&node) ||
                Is<ops::Conv2d>(&node) || Is<ops::Conv2dInputGrad>(&node)) &&
               is_plain(node) && weights.contains(node.inputs[1])) {
      node.inputs[1] =
          graph.Input({graph.type(node.inputs[1]).shape}, graph.place(weights[node.inputs[1]]));
    }
  }
  RemoveDeadNodes(graph);
}

void FuseResiduals(Graph& graph) {
  const UseDefs uses(graph);
  std::vector<bool> was_read(graph.value_count());
  for (Node& node : graph.nodes()) {
    if (const auto* add = node.op.As<ops::Add>(); add != nullptr && add->relu)
      FuseResidual(node, uses, was_read);
    for (const Value input : node.inputs) was_read[input] = true;
  }
  std::erase_if(graph.nodes(), [](const Node& node) { return node.outputs.empty(); });
}

void SaveAttention(Graph& graph) {
  // By their inputs and random numbers.
  std::map<std::tuple<std::vector<Value>, uint32_t>, Node*> forward;
  for (Node& node : graph.nodes()) {
    if (const auto* op = node.op.As<ops::Attention>())
      forward[{node.inputs, op->dropout.stream}] = &node;
    const auto* gradient = node.op.As<ops::AttentionGrad>();
    if (gradient == nullptr || !ops::IsNarrow(graph.type(node.inputs[0]).dtype)) continue;
    const auto found = forward.find(
        {{node.inputs.begin() + 1, node.inputs.end()}, gradient->forward.dropout.stream});
    // Nothing may need the forward pass's result.
    if (found == forward.end()) continue;
    Node& attention = *found->second;
    attention.op.Edit<ops::Attention>([](auto& it) { it.saves = true; });
    attention.outputs.push_back(
        graph.NewValue(attention.op.SignatureFor(graph.signature(attention).inputs)->outputs[1]));
    node.op.Edit<ops::AttentionGrad>([](auto& it) { it.forward.saves = true; });
    node.inputs.insert(node.inputs.end(), attention.outputs.begin(), attention.outputs.end());
  }
}

void MarkSparseGradients(Graph& graph) {
  std::vector<bool> is_sparse(graph.value_count());
  for (Node& node : graph.nodes()) {
    const bool reads_sparse = !node.inputs.empty() && is_sparse[node.inputs[0]];
    if (const auto* pool = node.op.As<ops::MaxPool2dGrad>()) {
      // Each window has one non-zero, and there is a window for every stride.
      is_sparse[node.outputs[0]] = pool->window.stride.area() >= 4;
    } else if (node.op.Is<ops::ReluGrad>() || node.op.Is<ops::Dropout>()) {
      is_sparse[node.outputs[0]] = reads_sparse;
    }
    const auto mark = [&](auto& op) { op.sparse = reads_sparse; };
    node.op.Edit<ops::Conv2dInputGrad>(mark);
    node.op.Edit<ops::Conv2dWeightGrad>(mark);
  }
}

}  // namespace lockstep::graph
