#include "train/execute/lowering.h"

#include "graph/fuse.h"
#include "graph/fuse_kernels.h"
#include "graph/hand_over.h"
#include "graph/narrow_base.h"
#include "graph/passes.h"
#include "graph/recompute.h"

namespace lockstep::train {
namespace {

void FitWeights(const Lowering& device, graph::Graph& graph) {
  graph::ReadNarrowBase(graph, device.base_types, device.widens_weights);
  if (device.packs_weights) graph::BypassWeightCasts(graph, /*fp16=*/device.on_gpu);
}

}  // namespace

void Lowering::FitFirstPass(graph::Graph& graph) const {
  FitWeights(*this, graph);
  if (on_host) {
    graph::FuseChains(graph);
  } else if (on_gpu) {
    graph::FuseKernels(graph);
  }
}

absl::StatusOr<graph::Graph> Lowering::ShardGraph(const v1::JobSpec& spec,
                                                  const model::Program& program, model::Mode mode,
                                                  const ops::ShardShape& shard) const {
  ASSIGN_OR_RETURN(graph::Graph graph, program.BuildGraph(mode, shard));
  FitWeights(*this, graph);
  if (on_host) {
    graph::RecomputeCheapValues(graph);
    // The other front ends are written with large operators, and leave it little to find.
    if (spec.model().has_program()) graph::FuseChains(graph);
  } else if (on_gpu) {
    graph::FuseResiduals(graph);
    graph::SaveAttention(graph);
    graph::FuseKernels(graph);
  }
  if (mode != model::Mode::kTrain) return graph;
  graph::RecomputeSegments(graph, recomputed_share);
  if (program.chains()) graph::HandOverResults(graph, program.ResultGroups());
  return graph;
}

}  // namespace lockstep::train
