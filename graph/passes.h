#pragma once

#include "graph/graph.h"

// Rewrites that make a graph faster. They look at the graph alone, never at a device or a timing.

namespace lockstep::graph {

// Drops the nodes that neither `roots` nor anything outside the arena depends on. Returns which
// values are still needed.
std::vector<bool> RemoveDeadNodes(Graph& graph, std::span<const Value> roots = {});

// A fused loss computes its gradients along with it. This leaves out those that are not `needed`,
// which is what RemoveDeadNodes returns.
void DropUnreadGradients(Graph& graph, const std::vector<bool>& needed);

// Before differentiating: lets a BatchNorm apply the activation that follows it.
void FuseActivations(Graph& graph);

// Lets a sum broadcast a term itself, so that the broadcast is never stored.
void FoldBroadcasts(Graph& graph);

// Before differentiating: ReLU then max-pooling becomes max-pooling then ReLU, which gives the same
// values and gradients from a fraction of the elements.
void SinkReluBelowPooling(Graph& graph);

// Lets the producer of a ReLU's input apply it, where nothing else needs that input.
void FuseRelu(Graph& graph);

// For a back end that packs weights: bf16 products, and with `fp16` those too, read their weights
// from the state, and leave those weights' gradients in fp32, with no cast between.
void BypassWeightCasts(Graph& graph, bool fp16);

// For a GPU: lets a BatchNorm apply the sum and the ReLU that end a residual block.
void FuseResiduals(Graph& graph);

// For a GPU: the gradient of 16-bit attention reads what the forward pass has found, and need not
// repeat it.
void SaveAttention(Graph& graph);

// Tells backward convolutions when max-pooling has left most of their incoming gradient zero.
void MarkSparseGradients(Graph& graph);

}  // namespace lockstep::graph
