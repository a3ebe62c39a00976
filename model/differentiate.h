#pragma once

#include <map>
#include <span>

#include "model/graph.h"

namespace lockstep::model {

// Appends the nodes of reverse-mode differentiation, given the gradient of `output`. Returns the
// gradient of each of `targets` that `output` depends on, and computes no others that it can avoid.
std::map<Value, Value> Differentiate(Graph& graph, Value output, Value output_gradient,
                                     std::span<const Value> targets);

}  // namespace lockstep::model
