#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "data/pipeline/loader.h"
#include "graph/plan.h"
#include "train/execute/memory_plan.h"
#include "train/setup.h"

namespace lockstep::train {

// A worker's program on its device: the state, a plan for each shape of shard that the job has met,
// and room to run a few shards at once. Each of those runs in a lane, which has a microbatch and an
// arena. Training and evaluation share the lanes.
class Lanes {
 public:
  struct Compiled {
    graph::Plan plan;
    // Of a first pass, as in Program::FirstPass.
    int64_t sums = 0;
    int64_t row_width = 0;
  };

  struct Options {
    BaseTypes base_types;
    // For evaluation alone the lanes are much smaller.
    model::Mode purpose = model::Mode::kTrain;
    // What the worker offers, if that is less than the device has free.
    std::optional<int64_t> memory_bytes;
  };

  // Takes as many lanes as the device likes and its memory allows, and recomputes as much as one
  // lane needs to fit. Neither changes a result. The setup must outlive it.
  static absl::StatusOr<Lanes> Create(const Setup& setup, ops::Backend& backend, Options options);

  ops::Backend& backend() const { return *backend_; }
  // The back end's, with a hash of what its libraries have chosen for the job's longest shards.
  const std::string& fingerprint() const { return fingerprint_; }
  int64_t count() const { return count_; }
  int64_t largest_shard() const { return largest_shard_; }
  data::Loader::Options loader_options() const;
  // It is staged if the device has an uploader.
  absl::StatusOr<std::unique_ptr<data::Loader>> NewLoader(const data::Collator& collator,
                                                          data::Loader::Requests requests) const {
    return data::Loader::Create(collator, std::move(requests), loader_options(),
                                backend_->uploader());
  }
  ModelState& model_state() const { return *state_; }
  ops::FlatBuffer state() const { return state_->flat(); }
  double recomputed_share() const { return lowering_.recomputed_share; }
  int64_t PlannedBytes(MemoryPlan::WorkerGroup group) const;

  // Makes sure that there are plans, and room, for the shards of such a batch.
  absl::Status Prepare(model::Mode mode, const BatchShape& batch);
  // It changes when Prepare has moved the lanes or dropped plans. Earlier branches are then void.
  int64_t version() const { return version_; }

  // Must come between a change of the state, or a Prepare, and the next run of a plan.
  absl::Status PackWeights() { return packed_->Refresh(state().start, state_->base()); }

  // What a plan is made from.
  absl::StatusOr<graph::Graph> GraphOf(model::Mode mode, const BatchShape& batch,
                                       int64_t shard) const;
  // Of a batch that has been prepared.
  const Compiled& PlanOf(model::Mode mode, const BatchShape& batch, int64_t shard,
                         bool first_pass = false) const;
  // The work of one shard in one lane.
  ops::Branch Bind(const Compiled& compiled, int64_t lane, ops::Address result) const {
    return compiled.plan.Bind(MemoriesOf(lane, result));
  }
  graph::Memories MemoriesOf(int64_t lane, ops::Address result = {}) const;

  absl::Status Upload(std::span<const std::byte> microbatch, int64_t lane) const {
    return backend_->Upload(microbatch, Microbatch(lane));
  }
  // Brings a staged loader's next microbatches into the first `lanes`.
  absl::Status Deliver(data::Loader& loader, int64_t lanes, const std::stop_token& stop) const {
    return loader.Deliver(lanes, Microbatch(0), room_.lane(), stop);
  }
  // Between two passes, a batch's microbatches are kept beside the lanes.
  absl::Status Keep(int64_t lane, int64_t place) const {
    return backend_->Copy(Microbatch(lane), Kept(place), room_.microbatch);
  }
  absl::Status Restore(int64_t place, int64_t lane) const {
    return backend_->Copy(Kept(place), Microbatch(lane), room_.microbatch);
  }
  // What the first pass has found, for all lanes to read.
  absl::Status UploadBatch(std::span<const std::byte> found) const;

  int64_t batch_bytes() const { return room_.batch; }
  int64_t packed_bytes() const { return packed_->bytes(); }
  // On the device, beside the lanes: what the loaders stage, and what is kept between two passes.
  int64_t StagingBytes(int64_t lanes) const;
  int64_t kept_bytes() const { return kept_shards() * needed_.microbatch; }
  // Of one lane.
  int64_t microbatch_bytes() const { return room_.microbatch; }
  int64_t arena_bytes() const { return room_.arena; }

 private:
  struct Room {
    bool operator==(const Room&) const = default;
    int64_t lane() const { return microbatch + arena; }

    int64_t microbatch = 0;
    int64_t arena = 0;
    // For all lanes together.
    int64_t batch = 0;
  };
  using Key = std::tuple<model::Mode, ops::ShardShape, bool>;

  Lanes() = default;

  absl::Status CompileLargestPlans();
  absl::Status CompilePlans(model::Mode mode, const BatchShape& batch);
  absl::Status AddPlan(const Key& key, const graph::Graph& graph, int64_t sums, int64_t row_width);
  MemoryPlan::Sizes sizes(int64_t lanes = 1) const;
  int64_t kept_shards() const {
    return KeptShards(setup_->program, purpose_, setup_->batch_schedule.most_shards());
  }
  absl::Status FitInto(std::optional<int64_t> offered);
  std::string FindFingerprint() const;
  int ChooseMostDataThreads() const;
  absl::Status AllocateLanes();
  ops::Address Microbatch(int64_t lane) const {
    return memory_->address() + room_.batch + lane * room_.lane();
  }
  ops::Address Kept(int64_t place) const { return Microbatch(count_) + place * room_.microbatch; }

  const Setup* setup_ = nullptr;
  ops::Backend* backend_ = nullptr;
  model::Mode purpose_ = model::Mode::kTrain;
  Lowering lowering_;
  std::string fingerprint_;
  std::unique_ptr<graph::PackedWeights> packed_;
  std::map<Key, Compiled> plans_;
  int64_t largest_shard_ = 0;
  int64_t count_ = 0;
  int most_data_threads_ = 1;
  int64_t version_ = 0;
  // What the plans need, and what has been allocated.
  Room needed_;
  Room room_;
  std::unique_ptr<ModelState> state_;
  std::unique_ptr<ops::Buffer> memory_;
};

}  // namespace lockstep::train
