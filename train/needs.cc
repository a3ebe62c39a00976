#include "train/needs.h"

#include <algorithm>

#include "data/loader.h"
#include "job/recipe.h"
#include "model/passes.h"
#include "model/plan.h"
#include "ops/reference/backend.h"

namespace lockstep::train {
namespace {

int64_t StateBytes(const v1::JobSpec& spec, const model::Model& model, int64_t gradients) {
  return model.state_layout().bytes() +
         ops::MomentBytes({job::UpdateRuleOf(spec), model.segments()}) +
         gradients * ops::ContributionLayout(model.segments()).bytes();
}

}  // namespace

absl::StatusOr<int64_t> WorkerBytes(const v1::JobSpec& spec, const model::Model& model) {
  const int64_t samples = std::min(spec.shard_size(), spec.batch_size());
  ASSIGN_OR_RETURN(model::Graph graph, model.BuildGraph(model::Mode::kTrain, samples));
  if (!spec.device().starts_with("cuda")) model::RecomputeForBackward(graph);
  ASSIGN_OR_RETURN(const model::Plan plan,
                   model::Plan::Compile(graph, *ops::reference::NewBackend()));
  const ops::PacketLayout packet = model.Packet(model::Mode::kTrain, samples);
  return plan.arena_bytes() + packet.bytes() + LoaderBytes(spec, packet) +
         StateBytes(spec, model, std::min<int64_t>(2, job::ShardsInBatch(spec)));
}

int64_t LoaderBytes(const v1::JobSpec& spec, const ops::PacketLayout& packet) {
  // Training's loader waits while evaluation has another.
  return 2 * data::Loader::BytesFor(packet, {packet.samples, spec.data().threads()});
}

FileSizes FileSizesOf(const v1::JobSpec& spec, const model::Model& model) {
  const int64_t weights = 4 * model.state_floats();
  return {weights, weights + 4 * model.segments().parameters * job::UpdateRuleOf(spec).moments()};
}

int64_t ServerBytes(const v1::JobSpec& spec, const model::Model& model) {
  return StateBytes(spec, model, job::FewestWorkers(spec)) / spec.sync().servers();
}

}  // namespace lockstep::train
