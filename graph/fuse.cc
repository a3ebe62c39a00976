#include "graph/fuse.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/fused.h"

namespace lockstep::graph {
namespace {

// A longer row would not stay in cache, and a smaller tensor stays there anyway.
constexpr int64_t kLongestRow = 1 << 16;
constexpr int64_t kSmallestTensor = 1 << 15;
constexpr size_t kMostLinks = 32;

// The node with as many leading axes merged as its rows allow, or nothing if it cannot be a link.
std::optional<ops::Fused::Link> AsLink(const Graph& graph, const Node& node) {
  ops::Fused::Link link = {node.op, graph.signature(node)};
  const auto is_plain = [](const ops::TensorType& type) { return type.dtype == ops::DType::kF32; };
  if (!std::ranges::all_of(link.types.inputs, is_plain) || !is_plain(link.types.outputs[0]))
    return std::nullopt;
  const ops::Op& op = node.op;
  const ops::Shape whole = link.types.outputs[0].shape;
  size_t axes = whole.size();
  if (const auto* reduce = op.As<ops::Reduce>()) {
    axes = reduce->axes.begin;
    link.op.Edit<ops::Reduce>([](auto& it) { it.axes = {1, 1 + it.axes.size()}; });
  } else if (op.Is<ops::Binary>() || op.Is<ops::Broadcast>()) {
    for (const ops::TensorType& type : link.types.inputs) {
      const auto leading = [&](auto fits) {
        size_t count = 0;
        while (count < whole.size() && fits(count)) ++count;
        return count;
      };
      axes = std::min(axes, std::max(leading([&](size_t i) { return type[i] == whole[i]; }),
                                     leading([&](size_t i) { return type[i] == 1; })));
    }
  } else if (op.Is<ops::Add>() || op.Is<ops::Unary>() || op.Is<ops::UnaryGrad>() ||
             op.Is<ops::Relu>() || op.Is<ops::ReluGrad>()) {
    for (ops::TensorType& type : link.types.inputs) type.shape = whole;
  } else {
    return std::nullopt;
  }
  for (ops::Types* operands : {&link.types.inputs, &link.types.outputs}) {
    for (ops::TensorType& type : *operands) {
      const auto split = type.shape.begin() + static_cast<int64_t>(axes);
      const int64_t rows = ops::Elements({type.shape.begin(), split});
      type.shape.insert(type.shape.erase(type.shape.begin(), split), rows);
    }
  }
  link.op.Edit<ops::Broadcast>([&](auto& it) { it.shape = link.types.outputs[0].shape; });
  return link;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph), readers_(graph.value_count()) {
    for (const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) ++readers_[input];
    }
  }

  void Add(Node node) {
    const bool follows =
        std::ranges::any_of(node.inputs, [&](Value value) { return results_.contains(value); });
    if (graph_.IsView(node) && follows) {
      results_[node.outputs[0]] = results_.at(node.inputs[0]);
      members_.push_back(std::move(node));
      return;
    }
    std::optional<ops::Fused::Link> link = AsLink(graph_, node);
    const bool is_small = graph_.IsView(node) || LargestOperand(node) < kSmallestTensor;
    // What is small and needs nothing of the chain can go before it.
    if (is_small && !follows) return done_.push_back(std::move(node));
    if (!link || !Fits(node, *link)) Close();
    if (!link || !Fits(node, *link)) return done_.push_back(std::move(node));
    rows_ = std::gcd(rows_, link->types.outputs[0][0]);
    largest_ = std::max(largest_, LargestOperand(node));
    results_[node.outputs[0]] = links_.size();
    links_.push_back(*std::move(link));
    members_.push_back(std::move(node));
  }

  std::vector<Node> Finish() {
    Close();
    return std::move(done_);
  }

 private:
  int64_t LargestOperand(const Node& node) const {
    int64_t largest = graph_.type(node.outputs[0]).elements();
    for (const Value input : node.inputs)
      largest = std::max(largest, graph_.type(input).elements());
    return largest;
  }

  bool Fits(const Node& node, const ops::Fused::Link& link) const {
    const int64_t rows = std::gcd(rows_, link.types.outputs[0][0]);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      // Every block would need all of it.
      if (link.types.inputs[i][0] == 1 && results_.contains(node.inputs[i])) return false;
    }
    return rows > 1 && links_.size() < kMostLinks &&
           std::max(largest_, LargestOperand(node)) / rows <= kLongestRow;
  }

  void Close() {
    if (links_.size() > 1) {
      EmitChain();
    } else {
      done_.insert(done_.end(), members_.begin(), members_.end());
    }
    members_.clear();
    links_.clear();
    results_.clear();
    rows_ = largest_ = 0;
  }

  void EmitChain() {
    std::vector<Value> inputs;
    std::map<Value, int> inner_readers;
    for (const Node& node : members_) {
      for (const Value input : node.inputs) {
        ++inner_readers[input];
        if (!results_.contains(input) && std::ranges::count(inputs, input) == 0)
          inputs.push_back(input);
      }
    }
    std::vector<bool> kept(links_.size());
    for (const auto& [value, link] : results_) {
      if (readers_[value] > inner_readers[value] || graph_.place(value).space != Space::kArena)
        kept[link] = true;
    }
    auto chain = std::make_shared<ops::Fused::Chain>(rows_, links_);
    std::vector<Value> outputs;
    std::vector<Node> views;
    for (const Node& node : members_) {
      const size_t index = results_.at(node.outputs[0]);
      if (graph_.IsView(node)) {
        if (kept[index]) views.push_back(node);
        continue;
      }
      for (const Value input : node.inputs) {
        chain->links[index].inputs.push_back(
            results_.contains(input) ? inputs.size() + results_.at(input)
                                     : std::ranges::find(inputs, input) - inputs.begin());
      }
      if (!kept[index]) continue;
      chain->outputs.push_back(index);
      chain->output_types.push_back(graph_.type(outputs.emplace_back(node.outputs[0])));
    }
    done_.push_back({ops::Fused{chain}, inputs, outputs, members_[0].scope});
    done_.insert(done_.end(), views.begin(), views.end());
  }

  Graph& graph_;
  std::vector<int> readers_;
  std::vector<Node> done_;

  // Of the open chain. Its members are its links' nodes, and views of their results.
  std::vector<Node> members_;
  std::vector<ops::Fused::Link> links_;
  std::map<Value, size_t> results_;
  int64_t rows_ = 0;
  int64_t largest_ = 0;
};

}  // namespace

void FuseChains(Graph& graph) {
  Fuser fuser(graph);
  for (Node& node : graph.nodes()) fuser.Add(std::move(node));
  graph.nodes() = fuser.Finish();
}

}  // namespace lockstep::graph
