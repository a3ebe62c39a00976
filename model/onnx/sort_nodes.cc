#include <map>
#include <queue>
#include <set>

#include "model/onnx/messages.h"

namespace lockstep::model::onnx {
namespace {

// A branch reads values of the graph around it by name.
void AddInputs(const NodeProto& node, std::set<std::string>& names) {
  names.insert(node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) AddInputs(inner, names);
  }
}

}  // namespace

void SortNodes(GraphProto& graph) {
  std::map<std::string, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) producers.emplace(output, i);
    for (AttributeProto& attribute : *graph.mutable_node(i)->mutable_attribute()) {
      if (attribute.has_g()) SortNodes(*attribute.mutable_g());
    }
  }
  producers.erase("");
  std::vector<std::vector<int>> readers(graph.node_size());
  std::vector<int> in_degree(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    std::set<std::string> inputs;
    AddInputs(graph.node(i), inputs);
    for (const std::string& input : inputs) {
      const auto producer = producers.find(input);
      if (producer == producers.end() || producer->second == i) continue;
      readers[producer->second].push_back(i);
      ++in_degree[i];
    }
    if (in_degree[i] == 0) ready.push(i);
  }
  google::protobuf::RepeatedPtrField<NodeProto> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.Add()->Swap(graph.mutable_node(next));
    for (const int reader : readers[next]) {
      if (--in_degree[reader] == 0) ready.push(reader);
    }
  }
  Require(sorted.size() == graph.node_size(),
          "has nodes that read each other's results in a cycle");
  graph.mutable_node()->Swap(&sorted);
}

}  // namespace lockstep::model::onnx
