#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "train/checkpoint/job_weights.h"
#include "train/checkpoint/writer.h"
#include "train/diagnose/inspector.h"
#include "train/diagnose/profiler.h"
#include "train/execute/shard_balancer.h"
#include "train/execute/step_executor.h"
#include "train/metrics/confusion.h"
#include "train/metrics/evaluator.h"
#include "train/metrics/step_meter.h"
#include "train/metrics/tracker.h"
#include "train/predict/examples.h"
#include "train/rate_limiter.h"
#include "train/verify/hash_chain.h"
#include "train/verify/spot_checker.h"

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

// One worker's part in one generation of a job.
struct Generation {
  RankInfo rank_info;
  // Null for a lone worker that uses no server.
  sync::Exchange* exchange = nullptr;
  std::stop_token stop;
  // Writes a checkpoint instead of training on.
  bool only_save = false;
  // The job's best checkpoint so far. It has no score if no checkpoint has one.
  v1::Checkpoint best;
  std::optional<v1::TraceOrder> trace;
  // As in a Task.
  std::vector<std::string> node_names;
  int64_t ticket = 0;
  // For workers that must never leave a step half done: ends the generation once all are level.
  std::stop_token drain;
};

// The one training loop, and all that a worker keeps from one generation to the next.
class TrainLoop {
 public:
  // `build` names the code, which is one of the traits. `memory_bytes` is what the worker offers.
  // The first three arguments must outlive it.
  static absl::StatusOr<std::unique_ptr<TrainLoop>> Create(
      const Setup& setup, ops::Backend& backend, Observer& observer, const Origin& origin = {},
      const std::string& build = "", std::optional<int64_t> memory_bytes = {});

  const Traits& traits() const { return traits_; }
  const data::Fingerprint& data() const { return data_; }
  const v1::Provenance& provenance() const { return provenance_; }

  // Trains until the job is done, or saved if that is all that is asked. After ABORTED, which a
  // stop or a lost peer causes, another generation can go on from the last step that any worker
  // finished. The exchange must not outlive this object.
  absl::Status Run(const Generation& generation);

  // Those of model.safetensors, which has the moving average if the job keeps one.
  absl::StatusOr<model::TensorSources> FinalTensors() const;
  absl::Status WriteWeights(const ByteSink& sink) const;
  // Its moments are stale if servers hold them.
  absl::Status WriteCheckpoint(const Path& file);
  model::TensorReader state_reader() const { return lanes_.model_state().reader(); }
  std::vector<model::TensorReader> moment_readers() const { return MomentReaders(optimizer_); }
  double recomputed_share() const { return lanes_.recomputed_share(); }

  int64_t steps() const { return steps_; }
  // The steps at which a loss was first not finite, or 0; and that as an error. It is final.
  int64_t diverged_at() const { return tracker_->diverged_at(); }
  const absl::Status& divergence() const { return tracker_->divergence(); }
  // What a spot check has found. It is final.
  const std::optional<v1::Disagreement>& disagreement() const { return checker_.disagreement(); }
  const HashChain& hash_chain() const { return chain_; }
  // If not OK, the job cannot go on from this worker alone, and Run fails so unless others help.
  absl::Status CheckCanGoOn() const;

  // For looking into steps outside of any generation. Only Save tells the observer anything, and
  // what it saves is where Rewind then goes: to the latest whole checkpoint here, or else the
  // origin.
  bool can_rewind() const { return optimizer_.slice() == nullptr; }
  int64_t rewinds_to() const { return origin_steps_; }
  absl::Status Rewind();
  void Save(bool only_as_best = false);
  // Saves a point to rewind to, and no more.
  absl::Status Mark();
  absl::StatusOr<StepMetrics> StepAlone();
  absl::StatusOr<Inspection> InspectNextStep() { return Inspect(setup_, lanes_, steps_); }

 private:
  TrainLoop(const Setup& setup, Observer& observer, Lanes lanes, ops::Optimizer optimizer);

  // These are in loop_state.cc.
  static absl::StatusOr<ops::Optimizer> NewOptimizer(const Setup& setup, const Lanes& lanes,
                                                     std::optional<ops::OptimizerSlice> slice);
  absl::Status Start(const JobWeights& weights);
  absl::Status Restore();
  absl::Status LoadWeights(const Checkpoint& checkpoint);
  absl::Status LoadMoments(const Checkpoint* checkpoint) const;
  absl::Status TakeSlice(const RankInfo& rank_info);
  absl::Status PutMetrics(StepMetrics metrics) const;
  // Adds to each count `factor` times the updates that the optimizer has made.
  absl::StatusOr<model::BatchCounts> CountBatches(model::BatchCounts counts, int64_t factor) const;
  absl::StatusOr<CheckpointContents> Contents(bool with_hashes) const;
  absl::StatusOr<v1::Checkpoint> WriteWhole(bool only_as_best);
  bool SavesInParts(const Generation& generation) const;
  absl::Status SavePart(const Generation& generation, bool only_as_best);

  absl::Status Join(const Generation& generation, sync::ResumePoint& resume_point);
  absl::Status RunGeneration(const Generation& generation);
  absl::Status AssignRank(const Generation& generation, const ShardBalancer& balancer);
  absl::Status TakeSteps(const Generation& generation, int64_t end);
  absl::Status TakeClaimedSteps(const Generation& generation, int64_t end);
  absl::Status TakeInterval(const Generation& generation, int64_t end, ShardBalancer& balancer);
  absl::Status EvaluateIfDue(const Generation& generation);
  absl::Status Evaluate(const Generation& generation);
  absl::Status ShowSample();
  absl::Status CheckAndSaveIfDue(const Generation& generation);
  absl::Status Finish(const Generation& generation);
  static absl::Status StopIfDrained(const Generation& generation);
  int64_t WeightBytes() const;
  absl::Status TraceIfDue(Profiler& profiler, bool last);
  void ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times);

  const Setup& setup_;
  Observer& observer_;
  Lanes lanes_;
  ops::Optimizer optimizer_;
  StepExecutor executor_;
  HashChain chain_;
  SpotChecker checker_;
  ConfusionCounter confusion_;
  ExampleCollector examples_;
  Evaluator evaluator_;
  StepMeter meter_;
  std::unique_ptr<MetricsTracker> tracker_;

  data::Fingerprint data_;
  Traits traits_;
  v1::Provenance provenance_;
  std::string start_weights_sha256_;
  // As they were at the job's first step.
  model::BatchCounts batches_tracked_;

  int64_t steps_;
  int64_t saved_at_ = -1;
  bool saved_in_parts_ = false;
  Instant last_save_ = Now();
  std::optional<double> best_score_;

  Origin origin_;
  int64_t origin_steps_ = 0;
  // Under sync.zero the moments wait in the origin until the worker knows its slice.
  std::optional<Checkpoint> unsliced_;
  bool has_moments_ = true;
  bool torn_ = false;
  RateLimiter measuring_;
  // Whether the executor is set up for StepAlone.
  bool alone_ = false;
};

}  // namespace lockstep::train
