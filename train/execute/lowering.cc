#include "train/execute/lowering.h"

#include "graph/fuse.h"
#include "graph/hand_over.h"
#include "graph/narrow_base.h"
#include "graph/passes.h"
#include "graph/recompute.h"

namespace lockstep::train {

void Lowering::FitWeights(graph::Graph& graph) const {
  graph::ReadNarrowBase(graph, base_types, widens_weights);
  if (packs_weights) graph::BypassWeightCasts(graph);
}

absl::StatusOr<graph::Graph> Lowering::ShardGraph(const v1::JobSpec& spec,
                                                  const model::Program& program, model::Mode mode,
                                                  const ops::ShardShape& shard) const {
  ASSIGN_OR_RETURN(graph::Graph graph, program.BuildGraph(mode, shard));
  FitWeights(graph);
  // A GPU spends much of a step on what is cheap for a CPU.
  if (on_host) graph::RecomputeCheapValues(graph);
  // The other front ends are written with large operators, and leave it little to find.
  if (on_host && spec.model().has_program()) graph::FuseChains(graph);
  if (mode != model::Mode::kTrain) return graph;
  graph::RecomputeSegments(graph, recomputed_share);
  if (program.chains()) graph::HandOverResults(graph, program.ResultGroups());
  return graph;
}

}  // namespace lockstep::train
