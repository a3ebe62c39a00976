#include "train/execute/needs.h"

#include <algorithm>

#include "data/pipeline/loader.h"
#include "graph/fuse.h"
#include "graph/passes.h"
#include "graph/plan.h"
#include "job/recipe.h"
#include "ops/reference/backend.h"

namespace lockstep::train {
namespace {

int64_t StateBytes(const v1::JobSpec& spec, const model::Program& model, int64_t gradients) {
  return model.state_layout().bytes() +
         ops::MomentBytes({job::UpdateRuleOf(spec), model.segments()}) +
         gradients * ops::ContributionLayout(model.segments()).bytes();
}

}  // namespace

void OptimiseForHost(const v1::JobSpec& spec, graph::Graph& graph) {
  graph::RecomputeForBackward(graph);
  // The other front ends are written with large operators, and leave it little to find.
  if (spec.model().has_program()) graph::FuseChains(graph);
}

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Program& model) {
  const ops::ShardShape shard =
      model.task().ExampleShard(std::min(spec.shard_size(), spec.batch_size()));
  ASSIGN_OR_RETURN(graph::Graph graph, model.BuildGraph(model::Mode::kTrain, shard));
  if (!spec.device().starts_with("cuda")) OptimiseForHost(spec, graph);
  ASSIGN_OR_RETURN(const graph::Plan plan,
                   graph::Plan::Compile(graph, *ops::reference::NewBackend()));
  const ops::MicrobatchLayout microbatch = {model.schema(), shard};
  return plan.arena_bytes() + microbatch.bytes() + LoaderBytes(spec, microbatch) +
         StateBytes(spec, model, std::min<int64_t>(2, job::ShardsInBatch(spec)));
}

int64_t LoaderBytes(const v1::JobSpec& spec, const ops::MicrobatchLayout& microbatch) {
  // Training's loader waits while evaluation has another.
  return 2 * data::Loader::BytesFor(microbatch,
                                    {microbatch.shape.samples, std::max(1, spec.data().threads())});
}

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Program& model) {
  const int64_t weights = 4 * model.saved_floats();
  return {weights, weights + 4 * model.segments().parameters * job::UpdateRuleOf(spec).moments()};
}

int64_t ServerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return StateBytes(spec, model, job::FewestWorkers(spec)) / spec.sync().servers();
}

}  // namespace lockstep::train
