#include "train/execute/needs.h"

#include <algorithm>

#include "data/pipeline/loader.h"
#include "graph/fuse.h"
#include "graph/passes.h"
#include "graph/plan.h"
#include "job/recipe.h"
#include "job/task.h"
#include "ops/reference/backend.h"

namespace lockstep::train {
namespace {

int64_t StateBytes(const v1::JobSpec& spec, const model::Program& model, int64_t gradients) {
  return model.state_layout().bytes() + OptimizerBytes(spec, model) +
         gradients * ops::ContributionLayout(model.segments()).bytes();
}

}  // namespace

int64_t OptimizerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return ops::MomentBytes({job::UpdateRuleOf(spec), model.segments()}) +
         (spec.has_ema() ? 4 * model.segments().parameters : 0);
}

void OptimiseForHost(const v1::JobSpec& spec, graph::Graph& graph) {
  graph::RecomputeForBackward(graph);
  // The other front ends are written with large operators, and leave it little to find.
  if (spec.model().has_program()) graph::FuseChains(graph);
}

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Program& model) {
  const ops::ShardShape shard =
      model.task().ExampleShard(std::min(spec.shard_size(), spec.batch_size()));
  int64_t arena = 0;
  for (const model::Mode mode : {model::Mode::kTrain, model::Mode::kEvaluate}) {
    // Only there can evaluation have larger inputs.
    if (mode == model::Mode::kEvaluate && job::TaskOf(spec) != job::Task::kSegmentation) break;
    const int64_t batch =
        mode == model::Mode::kTrain ? spec.batch_size() : spec.eval().batch_size();
    ASSIGN_OR_RETURN(graph::Graph graph,
                     model.BuildGraph(mode, model.task().ExampleShard(
                                                std::min<int64_t>(spec.shard_size(), batch))));
    if (!spec.device().starts_with("cuda")) OptimiseForHost(spec, graph);
    ASSIGN_OR_RETURN(const graph::Plan plan,
                     graph::Plan::Compile(graph, *ops::reference::NewBackend()));
    arena = std::max(arena, plan.arena_bytes());
  }
  const ops::MicrobatchLayout microbatch = {model.schema(), shard};
  return arena + microbatch.bytes() + LoaderBytes(spec, microbatch) +
         StateBytes(spec, model, std::min<int64_t>(2, job::ShardsInBatch(spec)));
}

int64_t LoaderBytes(const v1::JobSpec& spec, const ops::MicrobatchLayout& microbatch) {
  // Training's loader waits while evaluation has another.
  return 2 * data::Loader::BytesFor(microbatch,
                                    {microbatch.shape.samples, std::max(1, spec.data().threads())});
}

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Program& model) {
  const int64_t weights = 4 * model.saved_floats();
  const int rows = job::UpdateRuleOf(spec).moments() + int{spec.has_ema()};
  return {weights, weights + 4 * model.segments().parameters * rows};
}

int64_t ServerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return StateBytes(spec, model, job::FewestWorkers(spec)) / spec.sync().servers();
}

}  // namespace lockstep::train
