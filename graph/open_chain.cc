#include "graph/open_chain.h"

#include <algorithm>
#include <utility>

namespace lockstep::graph {

OpenChain::OpenChain(const Graph& graph) : graph_(graph), readers_(graph.value_count()) {
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++readers_[input];
  }
}

bool OpenChain::Feeds(const Node& node) const {
  return std::ranges::any_of(node.inputs, [&](Value value) { return Holds(value); });
}

void OpenChain::AddView(Node node) {
  results_[node.outputs[0]] = results_.at(node.inputs[0]);
  members_.push_back(std::move(node));
}

void OpenChain::AddLink(Node node, ops::Fused::Link link) {
  for (const Value output : node.outputs) results_[output] = result_count_++;
  links_.push_back(std::move(link));
  members_.push_back(std::move(node));
}

std::vector<Value> OpenChain::Inputs(const std::vector<Value>& further) const {
  std::vector<Value> inputs;
  const auto note = [&](const std::vector<Value>& values) {
    for (const Value input : values) {
      if (!Holds(input) && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
  };
  for (const Node& node : members_) note(node.inputs);
  note(further);
  return inputs;
}

std::set<size_t> OpenChain::Kept(const std::vector<Value>& further) const {
  std::map<Value, int> inner_readers;
  for (const Value input : further) ++inner_readers[input];
  for (const Node& node : members_) {
    for (const Value input : node.inputs) ++inner_readers[input];
  }
  std::set<size_t> kept;
  for (const auto& [value, result] : results_) {
    if (readers_[value] > inner_readers[value] || graph_.place(value).space != Space::kArena)
      kept.insert(result);
  }
  return kept;
}

size_t OpenChain::InputsWith(const Node& node) const { return Inputs(node.inputs).size(); }

size_t OpenChain::OutputsWith(const Node& node) const {
  return Kept(node.inputs).size() + node.outputs.size();
}

void OpenChain::Close(int64_t rows, bool fuses) {
  if (fuses) {
    Emit(rows);
  } else {
    done_.insert(done_.end(), members_.begin(), members_.end());
  }
  members_.clear();
  links_.clear();
  results_.clear();
  result_count_ = 0;
}

void OpenChain::Emit(int64_t rows) {
  const std::vector<Value> inputs = Inputs({});
  const std::set<size_t> kept = Kept({});
  auto chain = std::make_shared<ops::Fused::Chain>(rows, links_);
  auto link = chain->links.begin();
  std::vector<Value> outputs;
  std::vector<Node> views;
  for (const Node& node : members_) {
    if (graph_.IsView(node)) {
      if (kept.contains(ResultOf(node.outputs[0]))) views.push_back(node);
      continue;
    }
    for (const Value input : node.inputs)
      link->inputs.push_back(Holds(input) ? inputs.size() + ResultOf(input)
                                          : std::ranges::find(inputs, input) - inputs.begin());
    ++link;
    for (const Value output : node.outputs) {
      if (!kept.contains(ResultOf(output))) continue;
      chain->outputs.push_back(ResultOf(output));
      chain->output_types.push_back(graph_.type(outputs.emplace_back(output)));
    }
  }
  done_.push_back({ops::Fused{chain}, inputs, outputs, members_[0].scope});
  done_.insert(done_.end(), views.begin(), views.end());
}

}  // namespace lockstep::graph
