#pragma once

#include "graph/graph.h"

namespace lockstep::graph {

// Joins neighbouring element-wise operators, normalisations and reductions into chains, each of
// which a GPU runs as one generated kernel. It follows from shapes alone.
void FuseKernels(Graph& graph);

}  // namespace lockstep::graph
