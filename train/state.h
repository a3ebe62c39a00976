#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/checkpoint/job_weights.h"
#include "train/checkpoint/writer.h"
#include "train/metrics/tracker.h"
#include "train/verify/hash_chain.h"

namespace lockstep::train {

// What a worker starts from.
struct Origin {
  enum class Kind : uint8_t {
    kSeed,
    kWeights,
    // An earlier run's, which this job was submitted with.
    kSubmittedCheckpoint,
    kOwnCheckpoint,
  };
  Kind kind = Kind::kSeed;
  FileBytes file;
  // The job's starting weights, which a checkpoint of adapters needs beside it.
  FileBytes base;
};

// A worker's replica of a job: its weights, optimizer, metrics and hashes after some steps. They
// come from a file, the seed or the other workers, and can be written out again.
class TrainState {
 public:
  // The arguments are those of TrainLoop::Create.
  static absl::StatusOr<std::unique_ptr<TrainState>> Create(
      const Setup& setup, ops::Backend& backend, Observer& observer, const Origin& origin,
      const std::string& build, std::optional<int64_t> memory_bytes);

  Lanes& lanes() { return lanes_; }
  const Lanes& lanes() const { return lanes_; }
  const ops::Optimizer& optimizer() const { return optimizer_; }
  MetricsTracker& tracker() { return *tracker_; }
  const MetricsTracker& tracker() const { return *tracker_; }
  HashChain& hash_chain() { return chain_; }
  const HashChain& hash_chain() const { return chain_; }

  const Traits& traits() const { return traits_; }
  const data::Fingerprint& data() const { return data_; }
  const v1::Provenance& provenance() const { return provenance_; }

  int64_t steps() const { return steps_; }
  void set_steps(int64_t steps) { steps_ = steps; }

  // Under sync.zero, the first call gives the optimizer this rank's slice of the moments.
  absl::Status TakeSlice(const RankInfo& rank_info);
  // Takes the state of the worker that is furthest ahead, or of the servers.
  absl::StatusOr<sync::ResumePoint> Join(const RankInfo& rank_info, sync::Exchange& exchange);
  // Whether a Join was cut off half way.
  bool torn() const { return torn_; }
  // If not OK, the job cannot go on from this worker alone.
  absl::Status CheckCanGoOn() const;

  // Rewind goes to the origin, or to the latest checkpoint that SetRewindPoint was given.
  bool can_rewind() const { return optimizer_.slice() == nullptr; }
  int64_t rewinds_to() const { return origin_steps_; }
  absl::Status Rewind();
  // The file must be a checkpoint of the state as it is now. It may be removed afterwards.
  absl::Status SetRewindPoint(const Path& checkpoint);

  model::TensorReader state_reader() const { return lanes_.model_state().reader(); }
  std::vector<model::TensorReader> moment_readers() const { return MomentReaders(optimizer_); }
  // Those of model.safetensors, which has the moving average if the job keeps one.
  absl::StatusOr<model::TensorSources> FinalTensors() const;
  absl::Status WriteWeights(const ByteSink& sink) const;
  // The moments of these two are stale if servers hold them.
  absl::StatusOr<CheckpointContents> Contents(bool with_hashes) const;
  absl::Status WriteCheckpoint(const Path& file);

 private:
  TrainState(const Setup& setup, Lanes lanes, ops::Optimizer optimizer);

  absl::Status Start(const JobWeights& weights, Observer& observer);
  absl::Status Restore();
  absl::Status LoadWeights(const Checkpoint& checkpoint);
  absl::Status LoadMoments(const Checkpoint* checkpoint) const;
  absl::Status PutMetrics(StepMetrics metrics) const;
  // Adds to each count `factor` times the updates that the optimizer has made.
  absl::StatusOr<model::BatchCounts> CountBatches(model::BatchCounts counts, int64_t factor) const;

  const Setup& setup_;
  Lanes lanes_;
  ops::Optimizer optimizer_;
  HashChain chain_;
  std::unique_ptr<MetricsTracker> tracker_;
  int64_t steps_;
  bool torn_ = false;

  data::Fingerprint data_;
  Traits traits_;
  v1::Provenance provenance_;
  std::string start_weights_sha256_;
  // As they were at the job's first step.
  model::BatchCounts batches_tracked_;

  Origin origin_;
  int64_t origin_steps_ = 0;
  // Under sync.zero the moments wait in the origin until the worker knows its slice.
  std::optional<Checkpoint> unsliced_;
  bool has_moments_ = true;
};

}  // namespace lockstep::train
