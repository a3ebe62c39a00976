#include "train/execute/lanes.h"

#include <algorithm>
#include <set>
#include <utility>

#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>

#include "base/process.h"
#include "base/text.h"

namespace lockstep::train {

absl::StatusOr<graph::Graph> Lanes::GraphOf(model::Mode mode, const BatchShape& batch,
                                            int64_t shard) const {
  return lowering_.ShardGraph(setup_->spec, setup_->program, mode, setup_->ShapeOf(batch, shard));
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
    const ops::ShardShape shape = setup_->ShapeOf(batch, shard);
    if (plans_.contains({mode, shape, false})) continue;
    if (program.task().HasFirstPass(mode)) {
      ASSIGN_OR_RETURN(model::Program::FirstPass pass, program.BuildFirstPass(mode, shape));
      lowering_.FitFirstPass(pass.graph);
      RETURN_IF_ERROR(AddPlan({mode, shape, true}, pass.graph, pass.sums, pass.row_width));
    }
    ASSIGN_OR_RETURN(const graph::Graph graph, GraphOf(mode, batch, shard));
    RETURN_IF_ERROR(AddPlan({mode, shape, false}, graph, 0, 0));
  }
  return absl::OkStatus();
}

absl::Status Lanes::CompileLargestPlans() {
  using enum model::Mode;
  plans_.clear();
  needed_ = {};
  const job::BatchSchedule& batch_schedule = setup_->batch_schedule;
  for (const auto& [mode, batch] :
       {std::pair{kTrain, batch_schedule.Batch(0)},
        {kTrain, batch_schedule.SmallestBatch()},
        {kEvaluate, batch_schedule.EvalBatch(0)},
        {kEvaluate, batch_schedule.EvalBatch(batch_schedule.eval_batches() - 1)}}) {
    if (mode == kTrain && purpose_ != kTrain) continue;
    RETURN_IF_ERROR(CompilePlans(mode, {batch.size(), setup_->train_collator->longest()}));
  }
  return absl::OkStatus();
}

int64_t Lanes::StagingBytes(int64_t lanes) const {
  if (backend_->uploader() == nullptr) return 0;
  const auto ring = [&](const data::Collator& collator) {
    return StagingRingBytes(collator.LargestLayout(largest_shard_), lanes);
  };
  // Training's loader waits while evaluation has another.
  return (purpose_ == model::Mode::kTrain ? ring(*setup_->train_collator) : 0) +
         ring(*setup_->eval_collator);
}

MemoryPlan::Sizes Lanes::sizes(int64_t lanes) const {
  return {
      .lane = needed_.lane(),
      .shared = needed_.batch + packed_bytes() + kept_bytes() + backend_->scratch_bytes(),
      .inputs = LoaderBytes(setup_->spec, setup_->train_collator->LargestLayout(largest_shard_)) +
                setup_->DataBytes(),
      .staging = StagingBytes(lanes)};
}

int64_t Lanes::PlannedBytes(MemoryPlan::WorkerGroup group) const {
  return MemoryPlan(setup_->spec, setup_->program, lowering_, purpose_)
      .Peak(sizes(count_), count_, group);
}

absl::Status Lanes::FitInto(std::optional<int64_t> offered) {
  const Setup& setup = *setup_;
  const int64_t free = backend_->available_bytes();
  RETURN_IF_ERROR(CompileLargestPlans());
  const int64_t loaders =
      LoaderBytes(setup.spec, setup.train_collator->LargestLayout(largest_shard_));
  const int64_t on_host = backend_->reads_host_memory() ? free : TotalMemory();
  if (const int threads = setup.spec.data().threads(); threads > 1 && loaders > on_host / 2) {
    return BadInput("data.threads: ", threads, " would take ", FormatBytes(loaders),
                    " for their shards, which is over half of the ", FormatBytes(on_host),
                    " of memory here");
  }

  const MemoryPlan plan(setup.spec, setup.program, lowering_, purpose_);
  // Others may want some of what is free now.
  const auto fits = [&](int64_t lanes, int percent) {
    return plan.Peak(sizes(lanes), lanes) <= std::min(free / 100 * percent, offered.value_or(free));
  };
  const int64_t keeping = needed_.lane();
  while (purpose_ == model::Mode::kTrain && lowering_.recomputed_share < 1 && !fits(1, 95)) {
    const bool may_do = plan.Peak({0, sizes().shared, sizes().inputs, sizes().staging}, 1) <
                        std::min(free, offered.value_or(free));
    lowering_.recomputed_share = may_do ? lowering_.recomputed_share + 0.25 : 1;
    RETURN_IF_ERROR(CompileLargestPlans());
  }
  if (needed_.lane() >= keeping && std::exchange(lowering_.recomputed_share, 0) > 0) {
    RETURN_IF_ERROR(CompileLargestPlans());
  }
  // The scheduler has not seen every shape of shard, and may be a little below this plan.
  const bool is_bound_by_offer = offered.value_or(free) < free;
  const int64_t limit = std::min(free, offered.value_or(free));
  if (const int64_t least = plan.Peak(sizes(), 1); least > std::min(free, limit + limit / 50)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the job needs ", FormatBytes(least), " of memory, but the ",
        is_bound_by_offer ? "worker offers " : "device has ", FormatBytes(limit),
        is_bound_by_offer ? "" : " free", plan.Advice(sizes(), largest_shard_, limit)));
  }

  // The threads share each of a large model's products, where a second lane would take gigabytes.
  constexpr int64_t kOneLaneFrom = 500'000'000;
  count_ =
      setup.program.chains() || setup.program.state_floats() >= kOneLaneFrom
          ? 1
          : std::min<int64_t>(backend_->parallel_branches(), setup.batch_schedule.most_shards());
  while (count_ > 1 && !fits(count_, 75)) --count_;
  return absl::OkStatus();
}

std::string Lanes::FindFingerprint() const {
  if (purpose_ != model::Mode::kTrain) return backend_->fingerprint();
  const BatchShape batch = {setup_->batch_schedule.Batch(0).size(),
                            setup_->train_collator->longest()};
  const std::set<std::string_view> engines = PlanOf(purpose_, batch, 0).plan.Engines();
  if (engines.empty()) return backend_->fingerprint();
  return absl::StrCat(backend_->fingerprint(), ", engines ",
                      absl::ComputeCrc32c(absl::StrJoin(engines, "\n")));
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
  ASSIGN_OR_RETURN(memory_, backend_->Allocate(room_.batch + count_ * room_.lane() + kept_bytes()));
  return absl::OkStatus();
}

absl::StatusOr<Lanes> Lanes::Create(const Setup& setup, ops::Backend& backend, Options options) {
  if (backend.is_gpu()) {
    // Its fused attention would need a mask of all rows by all keys.
    setup.train_collator->KeepSamplesWhole();
    setup.eval_collator->KeepSamplesWhole();
  }
  Lanes lanes;
  lanes.setup_ = &setup;
  lanes.backend_ = &backend;
  lanes.purpose_ = options.purpose;
  lanes.lowering_ = Lowering::For(backend, options.base_types);
  lanes.packed_ = std::make_unique<graph::PackedWeights>(backend);
  RETURN_IF_ERROR(lanes.FitInto(options.memory_bytes));
  lanes.fingerprint_ = lanes.FindFingerprint();
  lanes.most_data_threads_ = lanes.ChooseMostDataThreads();
  ASSIGN_OR_RETURN(lanes.state_,
                   ModelState::Create(setup.program, backend, std::move(options.base_types)));
  RETURN_IF_ERROR(lanes.AllocateLanes());
  return lanes;
}

absl::Status Lanes::Prepare(model::Mode mode, const BatchShape& batch) {
  // Lengths that are not rounded can have any number of shapes.
  constexpr size_t kMaxPlans = 512;
  if (plans_.size() > kMaxPlans) {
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
  return plans_.at({mode, setup_->ShapeOf(batch, shard), first_pass});
}

graph::Memories Lanes::MemoriesOf(int64_t lane, ops::Address result) const {
  return {.arena = Microbatch(lane) + room_.microbatch,
          .state = state().start,
          .microbatch = Microbatch(lane),
          .result = result,
          .batch = memory_->address(),
          .base = state_->base()};
}

absl::Status Lanes::UploadBatch(std::span<const std::byte> found) const {
  if (std::ssize(found) > room_.batch)
    return BadInput("model.program: its shards do not fit together");
  return backend_->Upload(found, memory_->address());
}

}  // namespace lockstep::train
