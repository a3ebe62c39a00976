#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/core/gradient.h"
#include "ops/core/op.h"

namespace lockstep::graph {

using ops::Value;

// The memories that a graph's values live in.
enum class Space : uint8_t {
  // Intermediate results, placed by the plan.
  kArena,
  // The model's flat state. Read only.
  kState,
  // LoRA's base, whose tensors each lie where they may. The offset is a tensor's number. Read only.
  kBase,
  // The shard's input. Read only.
  kMicrobatch,
  // What all the shards of a batch have found together, in a pass before this one. Read only.
  kBatch,
  // What the shard gives back: its contribution to the step, or in evaluation its scores.
  kResult,
};

inline bool IsWeight(Space space) { return space == Space::kState || space == Space::kBase; }

struct Place {
  Space space = Space::kArena;
  int64_t offset = 0;
};

// What a node is a part of, for people.
struct Scope {
  std::string layer;
  bool backward = false;
};

struct Node {
  ops::Op op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  Scope scope;
};

// The computation of one shard, for one number of samples. Each value is written once, and nodes
// are in an order in which they can run.
class Graph {
 public:
  // A value that no node produces. It must be given a place before the graph is planned.
  Value Input(ops::TensorType type, Place place = {});
  // For the nodes that follow.
  void Enter(Scope scope) { scope_ = std::move(scope); }
  // Appends a node and returns its outputs.
  absl::StatusOr<std::vector<Value>> Apply(ops::Op op, std::vector<Value> inputs);

  // Another name for a result of this type, for passes that rewrite nodes.
  Value NewValue(ops::TensorType type) { return Input(std::move(type)); }
  void SetPlace(Value value, Place place) { values_[value].place = place; }

  int value_count() const { return static_cast<int>(values_.size()); }
  const ops::TensorType& type(Value value) const { return values_[value].type; }
  Place place(Value value) const { return values_[value].place; }
  ops::Signature signature(const Node& node) const;
  bool IsView(const Node& node) const { return node.op.IsView(signature(node)); }

  const std::vector<Node>& nodes() const { return nodes_; }
  std::vector<Node>& nodes() { return nodes_; }

 private:
  struct ValueInfo {
    ops::TensorType type;
    Place place;
  };

  ops::Types TypesOf(const std::vector<Value>& values) const;

  std::vector<ValueInfo> values_;
  std::vector<Node> nodes_;
  Scope scope_;
};

}  // namespace lockstep::graph
