#include "train/execute/lanes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/process.h"
#include "base/text.h"
#include "graph/fuse.h"
#include "graph/passes.h"
#include "job/recipe.h"
#include "train/execute/needs.h"

namespace lockstep::train {

ops::ShardShape Lanes::ShapeOf(const BatchShape& batch, int64_t shard) const {
  const int64_t samples = Piece(batch.samples, setup_->batch_schedule.shard_size(), shard).size();
  return {samples, setup_->program.task().depends_on_batch() ? batch.samples : samples,
          batch.lengths};
}

absl::StatusOr<graph::Graph> Lanes::GraphOf(model::Mode mode, const BatchShape& batch,
                                            int64_t shard) const {
  ASSIGN_OR_RETURN(graph::Graph graph, setup_->program.BuildGraph(mode, ShapeOf(batch, shard)));
  if (backend_->packs_weights()) graph::BypassWeightCasts(graph);
  if (backend_->reads_host_memory()) OptimiseForHost(setup_->spec, graph);
  return graph;
}

absl::Status Lanes::AddPlan(const Key& key, const graph::Graph& graph, int64_t sums,
                            int64_t row_width) {
  ASSIGN_OR_RETURN(graph::Plan plan, graph::Plan::Compile(graph, *backend_, packed_.get()));
  const auto& shape = std::get<ops::ShardShape>(key);
  const auto grow = [](int64_t& room, int64_t bytes) {
    room = std::max(room, RoundUp(bytes, ops::kAlignment));
  };
  grow(needed_.arena, plan.arena_bytes());
  const bool trains = std::get<model::Mode>(key) == model::Mode::kTrain;
  const ops::Schema& schema = (trains ? setup_->train_collator : setup_->eval_collator)->schema();
  grow(needed_.microbatch, ops::MicrobatchLayout{schema, shape}.bytes());
  grow(needed_.batch,
       model::Program::FirstPass::RowsOffset(sums) + 4 * shape.batch_samples * row_width);
  for (ops::Value value = 0; value < graph.value_count(); ++value) {
    if (graph.place(value).space == graph::Space::kBatch)
      grow(needed_.batch, graph.place(value).offset + graph.type(value).bytes());
  }
  largest_shard_ = std::max(largest_shard_, shape.samples);
  plans_.emplace(key, Compiled{std::move(plan), sums, row_width});
  return absl::OkStatus();
}

absl::Status Lanes::CompilePlans(model::Mode mode, const BatchShape& batch) {
  const model::Program& program = setup_->program;
  for (const int64_t shard :
       {int64_t{0}, CeilDiv(batch.samples, setup_->batch_schedule.shard_size()) - 1}) {
    const ops::ShardShape shape = ShapeOf(batch, shard);
    if (plans_.contains({mode, shape, false})) continue;
    if (program.task().HasFirstPass(mode)) {
      ASSIGN_OR_RETURN(model::Program::FirstPass pass, program.BuildFirstPass(mode, shape));
      if (backend_->packs_weights()) graph::BypassWeightCasts(pass.graph);
      if (backend_->reads_host_memory()) graph::FuseChains(pass.graph);
      RETURN_IF_ERROR(AddPlan({mode, shape, true}, pass.graph, pass.sums, pass.row_width));
    }
    ASSIGN_OR_RETURN(const graph::Graph graph, GraphOf(mode, batch, shard));
    RETURN_IF_ERROR(AddPlan({mode, shape, false}, graph, 0, 0));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Lanes::ChooseCount(model::Mode purpose) const {
  const Setup& setup = *setup_;
  const ops::Backend& backend = *backend_;
  const job::BatchSchedule& table = setup.batch_schedule;
  // Any worker may be left with every shard.
  const int64_t shard_range = CeilDiv(table.Batch(0).size(), table.shard_size());
  const int64_t state_bytes = setup.program.state_layout().bytes() + packed_bytes();
  const bool trains = purpose == model::Mode::kTrain;
  const int64_t sum_bytes = trains ? setup.program.segments().size() * 4 : 0;
  const int64_t moment_bytes = trains ? OptimizerBytes(setup.spec, setup.program) : 0;
  const auto needed = [&](int64_t lanes) {
    // Beside each lane's sum, one may be waiting for its sibling on each level of the tree.
    const int64_t sums =
        std::min<int64_t>(shard_range, lanes + std::bit_width<uint64_t>(shard_range));
    return lanes * needed_.lane() + state_bytes + moment_bytes + sums * sum_bytes;
  };
  const int64_t loaders =
      LoaderBytes(setup.spec, setup.train_collator->LargestLayout(largest_shard_));
  const int64_t on_host = backend.reads_host_memory() ? backend.available_bytes() : TotalMemory();
  if (const int threads = setup.spec.data().threads(); threads > 1 && loaders > on_host / 2) {
    return BadInput("data.threads: ", threads, " would take ", FormatBytes(loaders),
                    " for their shards, which is over half of the ", FormatBytes(on_host),
                    " of memory here");
  }
  const int64_t available = backend.available_bytes() -
                            (backend.reads_host_memory() ? std::min(loaders, on_host / 2) : 0);
  const int64_t useful =
      std::max(shard_range, CeilDiv(table.EvalBatch(0).size(), table.shard_size()));
  int64_t count = std::min<int64_t>(backend.parallel_branches(), useful);
  while (count > 1 && needed(count) > available / 4 * 3) --count;
  if (needed(1) > available) {
    const int64_t spare = available - (needed(1) - needed_.lane());
    const int64_t fits = spare / CeilDiv(needed_.lane(), largest_shard_);
    return absl::ResourceExhaustedError(
        absl::StrCat("the job needs ", FormatBytes(needed(1)), " of memory, but the device has ",
                     FormatBytes(available), " free",
                     fits < 1 ? ""
                              : absl::StrCat("; a shard_size of ", std::bit_floor<uint64_t>(fits),
                                             " should fit, though it changes the result")));
  }

  return count;
}

int Lanes::ChooseMostDataThreads() const {
  const bool on_host = backend_->reads_host_memory();
  const int cores = on_host ? backend_->parallel_branches() : AvailableCores();
  const int64_t room = (on_host ? backend_->available_bytes() : TotalMemory()) / 16;
  const int64_t each = std::max(setup_->train_collator->LargestLayout(largest_shard_).bytes(),
                                setup_->eval_collator->LargestLayout(largest_shard_).bytes());
  return static_cast<int>(std::clamp<int64_t>(room / each, 1, cores));
}

data::Loader::Options Lanes::loader_options() const {
  const v1::DataSpec& data = setup_->spec.data();
  // More threads would only wait for the one process that draws a feed.
  if (data.has_threads() || data.feed())
    return {largest_shard_, std::max(1, data.threads()), count_};
  return {largest_shard_, 1, count_, most_data_threads_};
}

absl::Status Lanes::AllocateLanes() {
  memory_.reset();
  room_ = needed_;
  ASSIGN_OR_RETURN(memory_, backend_->Allocate(room_.batch + count_ * room_.lane()));
  return absl::OkStatus();
}

absl::StatusOr<Lanes> Lanes::Create(const Setup& setup, ops::Backend& backend,
                                    model::Mode purpose) {
  using enum model::Mode;
  Lanes lanes;
  lanes.setup_ = &setup;
  lanes.backend_ = &backend;
  lanes.packed_ = std::make_unique<graph::PackedWeights>(
      backend, setup.program.state_layout().OffsetOf(setup.program.saved_floats()));
  const job::BatchSchedule& table = setup.batch_schedule;
  for (const auto& [mode, batch] : {std::pair{kTrain, table.Batch(0)},
                                    {kTrain, table.SmallestBatch()},
                                    {kEvaluate, table.EvalBatch(0)},
                                    {kEvaluate, table.EvalBatch(table.eval_batches() - 1)}}) {
    if (mode == kTrain && purpose != kTrain) continue;
    RETURN_IF_ERROR(lanes.CompilePlans(mode, {batch.size(), setup.train_collator->longest()}));
  }
  ASSIGN_OR_RETURN(lanes.count_, lanes.ChooseCount(purpose));
  lanes.most_data_threads_ = lanes.ChooseMostDataThreads();
  ASSIGN_OR_RETURN(lanes.state_, backend.Allocate(setup.program.state_layout().bytes()));
  RETURN_IF_ERROR(lanes.AllocateLanes());
  return lanes;
}

absl::Status Lanes::Prepare(model::Mode mode, const BatchShape& batch) {
  // Lengths that are not rounded can have any number of shapes.
  constexpr size_t kMostPlans = 512;
  if (plans_.size() > kMostPlans) {
    RETURN_IF_ERROR(backend_->Finish());
    plans_.clear();
    ++version_;
  }
  RETURN_IF_ERROR(CompilePlans(mode, batch));
  if (needed_ == room_ && memory_) return absl::OkStatus();
  RETURN_IF_ERROR(backend_->Finish());
  ++version_;
  return AllocateLanes();
}

const Lanes::Compiled& Lanes::PlanOf(model::Mode mode, const BatchShape& batch, int64_t shard,
                                     bool first_pass) const {
  return plans_.at({mode, ShapeOf(batch, shard), first_pass});
}

ops::Branch Lanes::Bind(const Compiled& compiled, int64_t lane, ops::Address result) const {
  return compiled.plan.Bind({.arena = Microbatch(lane) + room_.microbatch,
                             .state = state_->address(),
                             .microbatch = Microbatch(lane),
                             .result = result,
                             .batch = memory_->address()});
}

absl::Status Lanes::UploadBatch(std::span<const std::byte> found) const {
  if (std::ssize(found) > room_.batch)
    return BadInput("model.program: its shards do not fit together");
  return backend_->Upload(found, memory_->address());
}

}  // namespace lockstep::train
