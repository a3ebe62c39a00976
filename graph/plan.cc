#include "graph/plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/arena.h"
#include "graph/hand_over.h"

namespace lockstep::graph {
namespace {

// Decides which values share a buffer, and how long each buffer lives. A buffer is named by the
// first value in it.
class Buffers {
 public:
  explicit Buffers(const Graph& graph) : owner_(graph.value_count()) {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (Value value = 0; value < graph.value_count(); ++value) {
      places_.push_back(graph.place(value));
      lifetimes_.push_back({0, 0, 0});
    }
    for (const Node& node : graph.nodes()) {
      if (graph.IsView(node)) Share(node.outputs[0], node.inputs[0]);
    }
    int index = 0;
    for (const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) lifetimes_[Owner(input)].last = index;
      for (const Value output : node.outputs) {
        if (!graph.IsView(node)) lifetimes_[output] = {graph.type(output).bytes(), index, index};
      }
      ++index;
    }
    index = 0;
    for (const Node& node : graph.nodes()) {
      if (CanOverwriteInput(graph, node, index++)) Share(node.outputs[0], node.inputs[0]);
    }
  }

  // Scratch memory for one node. Returns a value to ask PlaceOf about.
  Value AddWorkspace(int64_t bytes, int node) {
    owner_.push_back(static_cast<Value>(owner_.size()));
    places_.emplace_back();
    lifetimes_.push_back({bytes, node, node});
    return owner_.back();
  }

  // Returns the arena's size.
  int64_t Pack() {
    for (Value value = 0; value < std::ssize(owner_); ++value) {
      if (owner_[value] != value || !InArena(value)) lifetimes_[value].bytes = 0;
    }
    const ArenaLayout layout = PackArena(lifetimes_);
    for (Value value = 0; value < std::ssize(owner_); ++value) {
      if (InArena(value)) places_[value].offset = layout.offsets[value];
    }
    return layout.bytes;
  }

  Place PlaceOf(Value value) const { return places_[Owner(value)]; }

 private:
  Value Owner(Value value) const {
    while (owner_[value] != value) value = owner_[value];
    return value;
  }

  bool InArena(Value value) const { return PlaceOf(value).space == Space::kArena; }

  void Share(Value newcomer, Value host) {
    host = Owner(host);
    if (!InArena(newcomer)) places_[host] = places_[newcomer];
    lifetimes_[host].last = std::max(lifetimes_[host].last, lifetimes_[newcomer].last);
    owner_[newcomer] = host;
  }

  bool CanOverwriteInput(const Graph& graph, const Node& node, int index) const {
    if (!node.op.RunsInPlace(graph.signature(node))) return false;
    const Value input = Owner(node.inputs[0]);
    const auto reads = std::ranges::count(node.inputs, input, [&](Value v) { return Owner(v); });
    return InArena(input) && InArena(node.outputs[0]) && lifetimes_[input].last == index &&
           reads == 1;
  }

  std::vector<Value> owner_;
  std::vector<Place> places_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

absl::StatusOr<Plan> Plan::Compile(const Graph& graph, ops::Backend& backend,
                                   PackedWeights* packed) {
  Plan plan;
  Buffers buffers(graph);
  std::vector<std::pair<const Node*, Value>> nodes_and_workspaces;
  std::vector<std::pair<int64_t, Value>> handed;
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (node.op.Is<HandOver>()) handed.emplace_back(std::ssize(plan.steps_), node.inputs[0]);
    if (graph.IsView(node)) continue;
    const ops::Signature signature = graph.signature(node);
    const bool has_weight = packed != nullptr && node.inputs.size() > 1 &&
                            IsWeight(buffers.PlaceOf(node.inputs[1]).space);
    ASSIGN_OR_RETURN(auto kernel,
                     At(node.op.name(), has_weight ? backend.CompileForWeight(node.op, signature)
                                                   : backend.Compile(node.op, signature)));
    kernel->Label(node.op, signature,
                  node.scope.backward ? Activity::kBackward : Activity::kForward, node.scope.layer);
    nodes_and_workspaces.emplace_back(&node,
                                      buffers.AddWorkspace(kernel->workspace_bytes(), index));
    plan.steps_.push_back({.kernel = std::move(kernel)});
  }

  plan.arena_bytes_ = buffers.Pack();
  for (const auto [launches, value] : handed)
    plan.handed_.push_back({launches, buffers.PlaceOf(value)});
  for (size_t i = 0; i < plan.steps_.size(); ++i) {
    const auto [node, workspace] = nodes_and_workspaces[i];
    Step& step = plan.steps_[i];
    for (const Value input : node->inputs) step.inputs.push_back(buffers.PlaceOf(input));
    for (const Value output : node->outputs) step.outputs.push_back(buffers.PlaceOf(output));
    step.workspace = buffers.PlaceOf(workspace);
    if (const ops::WeightPacker* packer = step.kernel->weight_packer()) {
      if (packed == nullptr || !IsWeight(step.inputs[1].space))
        return absl::InternalError(absl::StrCat(node->op.name(), " has operands of two types"));
      ASSIGN_OR_RETURN(step.packed_weight, packed->Add(step.inputs[1], *packer));
    }
  }
  return plan;
}

std::set<std::string_view> Plan::Engines() const {
  std::set<std::string_view> engines;
  for (const Step& step : steps_) engines.insert(step.kernel->engines());
  engines.erase("");
  return engines;
}

int64_t Plan::LaunchesUntil(int64_t result_offset) const {
  const auto beyond = [&](Place place) {
    return place.space == Space::kResult && place.offset >= result_offset;
  };
  const auto touches = [&](const Step& step) {
    return std::ranges::any_of(step.inputs, beyond) || std::ranges::any_of(step.outputs, beyond);
  };
  return steps_.rend() - std::find_if(steps_.rbegin(), steps_.rend(), touches);
}

ops::Address Memories::At(Place place) const {
  switch (place.space) {
    case Space::kState:
      return state + place.offset;
    case Space::kBase:
      return base[place.offset];
    case Space::kMicrobatch:
      return microbatch + place.offset;
    case Space::kResult:
      return result + place.offset;
    case Space::kBatch:
      return batch + place.offset;
    case Space::kArena:
      break;
  }
  return arena + place.offset;
}

ops::Branch Plan::Bind(const Memories& memories) const {
  ops::Branch branch;
  for (const Step& step : steps_) {
    ops::Operands operands = {.workspace = memories.At(step.workspace)};
    for (const Place place : step.inputs) operands.inputs.push_back(memories.At(place));
    for (const Place place : step.outputs) operands.outputs.push_back(memories.At(place));
    if (step.packed_weight) operands.inputs[1] = *step.packed_weight;
    branch.push_back({step.kernel.get(), std::move(operands)});
  }
  return branch;
}

}  // namespace lockstep::graph
