#include "graph/fuse.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/open_chain.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/fused.h"

namespace lockstep::graph {
namespace {

// A longer row would not stay in cache, and a smaller tensor stays there anyway.
constexpr int64_t kLongestRow = 1 << 16;
constexpr int64_t kSmallestTensor = 1 << 15;
constexpr size_t kMaxLinks = 32;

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
  explicit Fuser(const Graph& graph) : graph_(graph), chain_(graph) {}

  void Add(Node node) {
    const bool follows = chain_.Feeds(node);
    if (graph_.IsView(node) && follows) return chain_.AddView(std::move(node));
    std::optional<ops::Fused::Link> link = AsLink(graph_, node);
    const bool is_small = graph_.IsView(node) || LargestOperand(node) < kSmallestTensor;
    // What is small and needs nothing of the chain can go before it.
    if (is_small && !follows) return chain_.PutBefore(std::move(node));
    if (!link || !Fits(node, *link)) Close();
    if (!link || !Fits(node, *link)) return chain_.PutBefore(std::move(node));
    rows_ = std::gcd(rows_, link->types.outputs[0][0]);
    largest_ = std::max(largest_, LargestOperand(node));
    chain_.AddLink(std::move(node), *std::move(link));
  }

  std::vector<Node> Finish() {
    Close();
    return chain_.Finish();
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
      if (link.types.inputs[i][0] == 1 && chain_.Holds(node.inputs[i])) return false;
    }
    return rows > 1 && chain_.links().size() < kMaxLinks &&
           std::max(largest_, LargestOperand(node)) / rows <= kLongestRow;
  }

  void Close() {
    chain_.Close(rows_, /*fuses=*/chain_.links().size() > 1);
    rows_ = largest_ = 0;
  }

  const Graph& graph_;
  OpenChain chain_;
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
