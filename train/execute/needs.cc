#include "train/execute/needs.h"

#include <algorithm>
#include <utility>

#include "data/pipeline/loader.h"
#include "graph/plan.h"
#include "job/recipe.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"
#include "train/execute/memory_plan.h"

namespace lockstep::train {
namespace {

// A GPU's back end keeps a 16-bit copy of each fp32 weight. Only a GPU could be asked for its size.
int64_t NarrowCopyBytes(const model::Program& model, const BaseTypes& base_types) {
  if (!ops::IsNarrow(model.precision().activations)) return 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < model.tensors().size(); ++i) {
    const model::StateTensor& tensor = model.tensors()[i];
    if (!tensor.in_base || !ops::IsNarrow(base_types[i])) bytes += 2 * ops::Elements(tensor.shape);
  }
  return bytes;
}

// `shape_of` gives a mode's largest shard.
absl::StatusOr<int64_t> LeastBytes(const v1::JobSpec& spec, const model::Program& model,
                                   BaseTypes base_types, int64_t data_bytes, int64_t most_shards,
                                   const std::function<ops::ShardShape(int64_t batch)>& shape_of) {
  // A GPU's kernels cannot be compiled here, so their workspaces are left out.
  const bool on_gpu = spec.device().starts_with("cuda");
  const auto backend = on_gpu ? ops::reference::NewBackend() : ops::cpu::NewBackend(1);
  Lowering lowering = on_gpu ? Lowering::ForGpu(std::move(base_types))
                             : Lowering::For(*backend, std::move(base_types));
  graph::PackedWeights packed(*backend);
  const auto arena = [&](model::Mode mode, int64_t batch, double share) -> absl::StatusOr<int64_t> {
    lowering.recomputed_share = share;
    ASSIGN_OR_RETURN(const graph::Graph graph,
                     lowering.ShardGraph(spec, model, mode, shape_of(batch)));
    ASSIGN_OR_RETURN(const graph::Plan plan, graph::Plan::Compile(graph, *backend, &packed));
    return plan.arena_bytes();
  };
  ASSIGN_OR_RETURN(const int64_t keeping, arena(model::Mode::kTrain, spec.batch_size(), 0));
  ASSIGN_OR_RETURN(const int64_t recomputing, arena(model::Mode::kTrain, spec.batch_size(), 1));
  ASSIGN_OR_RETURN(const int64_t evaluating,
                   arena(model::Mode::kEvaluate, spec.eval().batch_size(), 0));
  const ops::MicrobatchLayout microbatch = {model.schema(), shape_of(spec.batch_size())};
  const MemoryPlan::Sizes sizes = {
      .lane = std::max(std::min(keeping, recomputing), evaluating) + microbatch.bytes(),
      .shared = packed.bytes() + backend->scratch_bytes() +
                (on_gpu ? NarrowCopyBytes(model, lowering.base_types) : 0) +
                KeptShards(model, model::Mode::kTrain, most_shards) * microbatch.bytes(),
      .inputs = LoaderBytes(spec, microbatch) + data_bytes,
      // For training and for evaluation.
      .staging = on_gpu ? 2 * StagingRingBytes(microbatch, 1) : 0};
  return MemoryPlan(spec, model, lowering).Peak(sizes, 1);
}

}  // namespace

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return LeastBytes(spec, model, BaseTypesOf(spec, model, {model, 0}), 0, job::ShardsInBatch(spec),
                    [&](int64_t batch) {
                      return model.task().ExampleShard(std::min<int64_t>(spec.shard_size(), batch));
                    });
}

absl::StatusOr<int64_t> WorkerBytes(const Setup& setup, BaseTypes base_types) {
  return LeastBytes(setup.spec, setup.program, std::move(base_types), setup.DataBytes(),
                    setup.batch_schedule.most_shards(), [&](int64_t batch) {
                      batch = std::min(batch, setup.train_collator->size());
                      return setup.ShapeOf({batch, setup.train_collator->longest()}, 0);
                    });
}

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Program& model) {
  const int64_t weights = 4 * model.saved_floats();
  const int rows = job::UpdateRuleOf(spec).moments() + int{spec.has_ema()};
  return {weights, weights + 4 * model.segments().parameters * rows};
}

int64_t ServerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return (model.state_layout().bytes() + OptimizerBytes(spec, model) +
          (model.chains() ? 1 : job::FewestWorkers(spec)) *
              ops::ContributionLayout(model.segments()).bytes()) /
         spec.sync().servers();
}

}  // namespace lockstep::train
