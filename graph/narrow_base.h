#pragma once

#include <span>

#include "graph/graph.h"

namespace lockstep::graph {

// Makes a graph that was built for an fp32 base read tensors of these types instead. Each reader
// widens one for itself, so that no wide copy waits for the backward pass. With
// Backend::widens_weights, the readers of large matrices need no copy at all.
void ReadNarrowBase(Graph& graph, std::span<const ops::DType> stored, bool widens_weights);

}  // namespace lockstep::graph
