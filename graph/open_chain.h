#pragma once

#include <map>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "ops/defs/fused.h"

namespace lockstep::graph {

// Rebuilds a graph's nodes in order, with one chain at a time open for more links.
class OpenChain {
 public:
  explicit OpenChain(const Graph& graph);

  // Whether it is a link's result, or a view of one.
  bool Holds(Value value) const { return results_.contains(value); }
  // Which result that is, counted through all links.
  size_t ResultOf(Value value) const { return results_.at(value); }
  bool Feeds(const Node& node) const;
  const std::vector<ops::Fused::Link>& links() const { return links_; }

  // The node must not be fed by the chain.
  void PutBefore(Node node) { done_.push_back(std::move(node)); }
  void AddView(Node node);
  void AddLink(Node node, ops::Fused::Link link);
  // Of the operator that the chain would be with this further link.
  size_t InputsWith(const Node& node) const;
  size_t OutputsWith(const Node& node) const;

  // Without `fuses`, its nodes stay as they were.
  void Close(int64_t rows, bool fuses);
  // After the last Close.
  std::vector<Node> Finish() { return std::move(done_); }

 private:
  void Hold(Value value, size_t result);
  void AddMember(Node node);
  // Both count a further link's inputs in.
  std::vector<Value> Inputs(const std::vector<Value>& further) const;
  // The results that something outside reads.
  std::set<size_t> Kept(const std::vector<Value>& further) const;
  void Emit(int64_t rows);

  const Graph& graph_;
  std::vector<int> readers_;
  std::vector<Node> done_;

  // The links' nodes, and views of their results.
  std::vector<Node> members_;
  std::vector<ops::Fused::Link> links_;
  std::map<Value, size_t> results_;
  // These two are kept up to date, since a chain has few links but any number of views.
  std::vector<Value> inputs_;
  // For each result, the reads of it and of its views by other nodes. A place outside the arena
  // counts as one.
  std::vector<int> outside_reads_;
};

}  // namespace lockstep::graph
