#include "train/execute/memory_plan.h"

#include <algorithm>
#include <bit>

#include <absl/strings/str_join.h>

#include "base/text.h"
#include "data/pipeline/loader.h"
#include "job/sharing.h"
#include "sync/block_transfer.h"

namespace lockstep::train {
namespace {

// Measured: a worker and its trainer on a tiny job, with the pages of their libraries. UCC adds the
// second.
constexpr int64_t kProcessBytes = 100 << 20;
constexpr int64_t kGroupBytes = 40 << 20;

// The most buffers that a worker with these shards fills at once, as StepExecutor takes them.
int64_t SumBuffers(int64_t shards, Range own, int64_t lanes) {
  std::vector<ops::PartialSum> sums;
  size_t most = 1;
  for (int64_t shard = own.begin; shard < own.end;) {
    for (int64_t lane = 0; lane < lanes && shard < own.end; ++lane, ++shard)
      sums.push_back({{shard, shard + 1}, 0});
    most = std::max(most, sums.size());
    while (!ops::MergeSiblings(shards, sums).empty()) {
    }
  }
  return static_cast<int64_t>(most);
}

// Muon's matrix, its product and two squares of its shorter side.
int64_t OrthogonaliserBytes(const model::Program& program) {
  int64_t floats = 0;
  for (const ops::ParameterRun& run : program.parameter_runs()) {
    const auto [rows, columns] = run.matrix;
    floats = std::max(floats,
                      3 * rows * columns + 2 * std::min(rows, columns) * std::min(rows, columns));
  }
  return 4 * floats;
}

}  // namespace

int64_t OptimizerBytes(const v1::JobSpec& spec, const model::Program& model) {
  return ops::MomentBytes({job::UpdateRuleOf(spec), model.segments()}) +
         (spec.has_ema() ? 4 * model.segments().parameters : 0);
}

int64_t LoaderBytes(const v1::JobSpec& spec, const ops::MicrobatchLayout& microbatch) {
  // Training's loader waits while evaluation has another.
  return 2 * data::Loader::BytesFor(microbatch,
                                    {microbatch.shape.samples, std::max(1, spec.data().threads())});
}

int64_t StagingRingBytes(const ops::MicrobatchLayout& microbatch, int64_t lanes) {
  return data::Loader::StagedSlots(microbatch.bytes(), lanes) * microbatch.bytes();
}

int64_t KeptShards(const model::Program& program, model::Mode purpose, int64_t most_shards) {
  const model::Task& task = program.task();
  return task.HasFirstPass(purpose) || task.HasFirstPass(model::Mode::kEvaluate) ? most_shards : 0;
}

MemoryPlan::MemoryPlan(const v1::JobSpec& spec, const model::Program& program,
                       const Lowering& lowering, model::Mode purpose)
    : spec_(&spec),
      program_(&program),
      on_host_(lowering.on_host),
      trains_(purpose == model::Mode::kTrain),
      fixed_bytes_(program.state_layout().bytes() + BaseBytes(program, lowering.base_types)) {
  BaseTypes smallest = lowering.base_types;
  int64_t largest_piece = 0;
  for (size_t i = 0; i < smallest.size(); ++i) {
    const model::StateTensor& tensor = program.tensors()[i];
    if (tensor.rows > 0) smallest[i] = ops::DType::kScaledNf4;
    largest_piece = std::max(largest_piece, tensor.Pieces()[0].size());
  }
  quantising_saves_ = BaseBytes(program, lowering.base_types) - BaseBytes(program, smallest);
  // A checkpoint passes through a piece and its permutation.
  if (on_host_) fixed_bytes_ += kProcessBytes + 8 * largest_piece;
}

int64_t MemoryPlan::SumBytes(int64_t lanes, WorkerGroup group) const {
  const ops::StateSegments& segments = program_->segments();
  const int64_t whole = 4 * segments.size();
  // With servers, a worker needs a sum only to search for a NaN.
  if (program_->chains()) return spec_->sync().kind() == "allreduce" ? whole : 0;
  const int64_t shards = job::ShardsInBatch(*spec_);
  const bool sums_here = group.workers > 1 && spec_->sync().kind() == "allreduce";
  // The total, and what arrives for it.
  const int64_t exchanged = !sums_here ? 0 : group.shares_memory ? whole : 2 * whole;
  if (segments.packed > 0) {
    const bool direct =
        group.workers == 1 && shards <= 2 && !job::UpdateRuleOf(*spec_).needs_norm();
    return exchanged + (direct ? shards : lanes) * ops::ContributionLayout(segments).bytes() +
           (direct ? 0 : whole);
  }
  int64_t buffers = 0;
  for (const Range own : ops::AssignShards(shards, job::IsAsynchronous(*spec_) ? 1 : group.workers))
    buffers = std::max(buffers, SumBuffers(shards, own, lanes));
  return buffers * whole + exchanged;
}

int64_t MemoryPlan::Peak(const Sizes& sizes, int64_t lanes, WorkerGroup group) const {
  const int64_t bytes = Counted(sizes, lanes, group);
  // Page tables, and what rounding to huge pages adds.
  return on_host_ ? bytes + bytes / 128 : bytes;
}

int64_t MemoryPlan::Counted(const Sizes& sizes, int64_t lanes, WorkerGroup group) const {
  int64_t bytes = fixed_bytes_ + sizes.shared + sizes.staging + lanes * sizes.lane +
                  (on_host_ ? sizes.inputs : 0);
  if (!trains_) return bytes;
  bytes +=
      OptimizerBytes(*spec_, *program_) + OrthogonaliserBytes(*program_) + SumBytes(lanes, group);
  if (group.workers == 1) return bytes;
  const bool sliced = job::SlicesOptimizer(*spec_);
  if (sliced || program_->chains()) bytes += sync::BlockTransfer::BytesFor(group.workers);
  if (on_host_) bytes += kGroupBytes;
  if (!sliced) return bytes;
  const ops::Partition partition = program_->PartitionAmong(group.workers);
  int64_t slice = 0;
  for (int owner = 0; owner < group.workers; ++owner)
    slice = std::max(slice, partition.SliceFloats(owner));
  const int rows = job::UpdateRuleOf(*spec_).moments() + int{program_->chains()};
  return bytes - 4 * (program_->segments().parameters - slice) * rows;
}

int64_t MemoryPlan::Peak(const Sizes& sizes, int64_t lanes) const {
  // Further workers only share the shards, and the slices, more thinly.
  const int64_t fewest = job::FewestWorkers(*spec_);
  return std::max(Peak(sizes, lanes, {fewest}),
                  Peak(sizes, lanes, {std::min(fewest + 1, job::MaxWorkers(*spec_))}));
}

std::string MemoryPlan::Advice(const Sizes& sizes, int64_t samples, int64_t bytes) const {
  const int64_t excess = Peak(sizes, 1) - bytes;
  std::vector<std::string> ways;
  const int64_t shrinking = sizes.lane + sizes.staging;
  if (const int64_t fits = (shrinking - excess) / CeilDiv(shrinking, samples); fits > 0) {
    ways.push_back(absl::StrCat("a shard_size of ", std::bit_floor<uint64_t>(fits),
                                " should fit, though it changes the result"));
  }
  if (quantising_saves_ >= excess) ways.emplace_back("model.frozen_precision: nf4 should fit");
  if (!trains_) return ways.empty() ? "" : "; " + absl::StrJoin(ways, "; ");
  if (spec_->sync().kind() == "allreduce" && program_->segments().packed == 0) {
    v1::JobSpec sliced = *spec_;
    sliced.mutable_sync()->set_zero(1);
    MemoryPlan other = *this;
    other.spec_ = &sliced;
    for (int64_t workers = 2; workers <= std::min<int64_t>(job::ShardsInBatch(sliced), 256);
         workers *= 2) {
      if (other.Peak(sizes, 1, {workers}) > bytes) continue;
      ways.push_back(absl::StrCat("sync.zero: 1 with workers.min: ", workers,
                                  " should fit, to the same bits"));
      break;
    }
  }
  const int64_t without_training = OptimizerBytes(*spec_, *program_) + SumBytes(1, {});
  if (ways.empty() && !spec_->model().has_lora() && without_training >= excess)
    ways.emplace_back("model.lora would spare most of the gradients and moments");
  return ways.empty() ? "" : "; " + absl::StrJoin(ways, "; ");
}

}  // namespace lockstep::train
