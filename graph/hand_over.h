#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace lockstep::graph {

// A sync point of a plan, at which its input can be read. It has no kernel.
struct HandOver {
  static constexpr std::string_view kName = "hand_over";

  static absl::StatusOr<ops::Types> Infer(ops::TypesView inputs) { return ops::Types{inputs[0]}; }
  static bool IsView(const ops::Signature& /*types*/) { return true; }
};

// Keeps the graph's fp32 results in its arena, each only until it has been handed over. The groups
// name all of them by their floats, and are handed over in this order. It must be the last pass.
void HandOverResults(Graph& graph, std::span<const std::vector<Range>> groups);

}  // namespace lockstep::graph
