#pragma once

#include "graph/graph.h"
#include "train/execute/model_state.h"

namespace lockstep::train {

// The rewrites that fit a program's graphs to a device and its memory. Only the kind of device
// decides those that change a bit.
struct Lowering {
  static Lowering For(const ops::Backend& backend, BaseTypes base_types) {
    return {.base_types = std::move(base_types),
            .on_host = backend.reads_host_memory(),
            .on_gpu = backend.is_gpu(),
            .packs_weights = backend.packs_weights(),
            .widens_weights = backend.widens_weights()};
  }

  static Lowering ForGpu(BaseTypes base_types) {
    return {.base_types = std::move(base_types),
            .on_gpu = true,
            .packs_weights = true,
            .widens_weights = true};
  }

  // All that a first pass needs.
  void FitFirstPass(graph::Graph& graph) const;
  absl::StatusOr<graph::Graph> ShardGraph(const v1::JobSpec& spec, const model::Program& program,
                                          model::Mode mode, const ops::ShardShape& shard) const;

  BaseTypes base_types;
  // A back end that is neither has only the plain operators.
  bool on_host = false;
  bool on_gpu = false;
  bool packs_weights = false;
  bool widens_weights = false;
  // As graph::RecomputeSegments takes it.
  double recomputed_share = 0;
};

}  // namespace lockstep::train
