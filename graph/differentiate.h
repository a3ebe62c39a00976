#pragma once

#include <map>
#include <span>

#include "graph/graph.h"

namespace lockstep::graph {

// Appends the nodes of reverse-mode differentiation, given the gradients of some outputs. Returns
// the gradient of each of `targets` that those depend on.
std::map<Value, Value> Differentiate(Graph& graph, std::map<Value, Value> gradients,
                                     std::span<const Value> targets);

}  // namespace lockstep::graph
