#pragma once

#include "graph/graph.h"

// Rewrites that compute values again for the backward pass instead of keeping them. They change no
// bit.
namespace lockstep::graph {

// In a large graph whose time goes on products, the values that are cheap but bulky: BatchNorm's
// outputs, and the first convolution's.
void RecomputeCheapValues(Graph& graph);

// Activation checkpointing (Chen et al., 2016). Cuts the forward pass into segments, and of this
// share of them, from the first on, keeps only what later segments read.
void RecomputeSegments(Graph& graph, double share);

}  // namespace lockstep::graph
