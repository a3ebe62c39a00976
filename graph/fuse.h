#pragma once

#include "graph/graph.h"

namespace lockstep::graph {

// Joins neighbouring element-wise operators and reductions along rows into chains, which a CPU runs
// a block of rows at a time. It follows from shapes alone.
void FuseChains(Graph& graph);

}  // namespace lockstep::graph
