#include "graph/recompute.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"

namespace lockstep::graph {
namespace {

// Makes the backward pass read copies of these values, each computed when it is first needed.
void Recompute(Graph& graph, const std::set<Value>& dropped) {
  const std::vector<Node> given = std::exchange(graph.nodes(), {});
  std::map<Value, const Node*> producers;
  std::map<Value, Value> copies;
  const auto is_due = [&](Value value) {
    return producers.contains(value) && !copies.contains(value);
  };
  for (const Node& node : given) {
    if (!node.scope.backward) {
      for (const Value output : node.outputs) {
        if (dropped.contains(output)) producers[output] = &node;
      }
      graph.nodes().push_back(node);
      continue;
    }
    for (std::vector<const Node*> waiting = {&node}; !waiting.empty();) {
      const std::vector<Value>& inputs = waiting.back()->inputs;
      if (const auto due = std::ranges::find_if(inputs, is_due); due != inputs.end()) {
        waiting.push_back(producers[*due]);
        continue;
      }
      Node& next = graph.nodes().emplace_back(*waiting.back());
      waiting.pop_back();
      for (Value& input : next.inputs) input = copies.contains(input) ? copies[input] : input;
      if (waiting.empty()) break;
      next.scope.backward = true;
      for (Value& output : next.outputs) {
        const Value original = std::exchange(output, graph.NewValue(graph.type(output)));
        if (dropped.contains(original)) copies[original] = output;
      }
    }
  }
}

bool IsCheap(const Graph& graph, const Node& node) {
  const bool first =
      node.op.Is<ops::Conv2d>() && graph.place(node.inputs[0]).space == Space::kMicrobatch;
  return first || node.op.Is<ops::BatchNorm>();
}

// The forward pass, as far as memory goes. A node is known by its place among the forward ones.
struct ForwardPass {
  explicit ForwardPass(const Graph& graph) : last_reader(graph.value_count(), -1) {
    std::vector<Value> buffer_of(graph.value_count());
    std::iota(buffer_of.begin(), buffer_of.end(), 0);
    std::vector<int64_t> buffer_ends = last_reader;
    std::vector<bool> is_saved(graph.value_count());
    for (const Node& node : graph.nodes()) {
      if (graph.IsView(node)) buffer_of[node.outputs[0]] = buffer_of[node.inputs[0]];
      for (const Value input : node.inputs) {
        if (node.scope.backward) {
          is_saved[buffer_of[input]] = true;
        } else {
          last_reader[input] = buffer_ends[buffer_of[input]] = std::ssize(nodes);
        }
      }
      if (!node.scope.backward) nodes.push_back(&node);
    }
    saved.resize(nodes.size());
    crossing.resize(nodes.size());
    for (int64_t i = 0; i < std::ssize(nodes); ++i) {
      for (const Value output : nodes[i]->outputs) {
        if (buffer_of[output] != output) continue;
        const int64_t bytes = graph.type(output).bytes();
        if (is_saved[output]) saved[i] += bytes;
        crossing[i] += bytes;
        crossing[std::max(i, buffer_ends[output])] -= bytes;
      }
    }
    std::partial_sum(saved.begin(), saved.end(), saved.begin());
    std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  }

  // The last node of each segment but the last. Each cut is the narrowest near its even place.
  std::vector<int64_t> Cuts(int64_t segments) const {
    const auto node_at = [&](int64_t halves) {
      return std::ranges::lower_bound(saved, saved.back() * halves / (2 * segments)) -
             saved.begin();
    };
    std::vector<int64_t> cuts;
    for (int64_t i = 1; i < segments; ++i) {
      const auto first = crossing.begin() + node_at(2 * i - 1);
      const auto last = crossing.begin() + node_at(2 * i + 1);
      if (first < last) cuts.push_back(std::min_element(first, last) - crossing.begin());
    }
    return cuts;
  }

  // What all the cuts keep, and the largest segment.
  int64_t PeakWith(const std::vector<int64_t>& cuts) const {
    int64_t kept = 0;
    int64_t largest = 0;
    int64_t before = 0;
    for (const int64_t cut : cuts) {
      kept += crossing[cut];
      largest = std::max(largest, saved[cut] - std::exchange(before, saved[cut]));
    }
    return kept + std::max(largest, saved.back() - before);
  }

  std::vector<const Node*> nodes;
  // For each value.
  std::vector<int64_t> last_reader;
  // After each node: the bytes that are kept for the backward pass, and for later forward nodes.
  std::vector<int64_t> saved;
  std::vector<int64_t> crossing;
};

}  // namespace

void RecomputeCheapValues(Graph& graph) {
  constexpr int64_t kLargeGraphBytes = 256 << 20;
  // Below this, as with depthwise convolutions, passes over memory are most of a step.
  constexpr int64_t kFlopsPerByte = 20;
  int64_t total = 0;
  int64_t flops = 0;
  for (const Node& node : graph.nodes()) {
    if (node.scope.backward) continue;
    total += graph.type(node.outputs[0]).bytes();
    flops += node.op.Flops(graph.signature(node));
  }
  if (total < kLargeGraphBytes || flops < kFlopsPerByte * total) return;
  std::set<Value> dropped;
  for (const Node& node : graph.nodes()) {
    const int64_t bytes = graph.type(node.outputs[0]).bytes();
    // A larger one would be the peak by itself.
    if (!node.scope.backward && IsCheap(graph, node) && total / 256 < bytes && bytes < total / 4)
      dropped.insert(node.outputs[0]);
  }
  Recompute(graph, dropped);
}

void RecomputeSegments(Graph& graph, double share) {
  if (share == 0) return;
  const ForwardPass forward(graph);
  if (forward.nodes.empty()) return;
  std::vector<int64_t> cuts;
  for (int64_t segments = 2; segments <= 256; segments += CeilDiv(segments, 8)) {
    std::vector<int64_t> other = forward.Cuts(segments);
    if (forward.PeakWith(other) < forward.PeakWith(cuts)) cuts = std::move(other);
  }
  cuts.resize(static_cast<size_t>(std::ceil(share * static_cast<double>(cuts.size()))));
  std::set<Value> dropped;
  int64_t index = 0;
  for (const int64_t cut : cuts) {
    for (; index <= cut; ++index) {
      for (const Value output : forward.nodes[index]->outputs) {
        if (forward.last_reader[output] <= cut && graph.place(output).space == Space::kArena)
          dropped.insert(output);
      }
    }
  }
  Recompute(graph, dropped);
}

}  // namespace lockstep::graph
