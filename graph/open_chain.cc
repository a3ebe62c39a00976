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
  Hold(node.outputs[0], ResultOf(node.inputs[0]));
  AddMember(std::move(node));
}

void OpenChain::AddLink(Node node, ops::Fused::Link link) {
  for (const Value output : node.outputs) {
    outside_reads_.push_back(0);
    Hold(output, outside_reads_.size() - 1);
  }
  links_.push_back(std::move(link));
  AddMember(std::move(node));
}

void OpenChain::Hold(Value value, size_t result) {
  results_[value] = result;
  outside_reads_[result] += readers_[value] + (graph_.place(value).space != Space::kArena ? 1 : 0);
}

void OpenChain::AddMember(Node node) {
  inputs_ = Inputs(node.inputs);
  for (const Value input : node.inputs) {
    if (Holds(input)) --outside_reads_[ResultOf(input)];
  }
  members_.push_back(std::move(node));
}

std::vector<Value> OpenChain::Inputs(const std::vector<Value>& further) const {
  std::vector<Value> inputs = inputs_;
  for (const Value input : further) {
    if (!Holds(input) && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
  }
  return inputs;
}

std::set<size_t> OpenChain::Kept(const std::vector<Value>& further) const {
  std::vector<int> reads = outside_reads_;
  for (const Value input : further) {
    if (Holds(input)) --reads[ResultOf(input)];
  }
  std::set<size_t> kept;
  for (size_t result = 0; result < reads.size(); ++result) {
    if (reads[result] > 0) kept.insert(result);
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
  inputs_.clear();
  outside_reads_.clear();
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
