#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "train/checkpoint/checkpoint.h"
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
  std::string_view file;
  // The job's starting weights, which a checkpoint of adapters needs beside it.
  std::string_view base = {};
};

// One worker's part in one generation of a job.
struct Generation {
  RankInfo rank_info;
  // Null for a lone worker that uses no server.
  sync::Exchange* exchange = nullptr;
  std::stop_token stop;
  // Writes a checkpoint instead of training on.
  bool only_save = false;
  // Of the checkpoints that the job has. It has no score if none of them does.
  v1::Checkpoint best;
  std::optional<v1::TraceOrder> trace;
  // As in a Task.
  std::vector<std::string> node_names;
  int64_t ticket = 0;
};

// The one training loop, and all that a worker keeps from one generation to the next.
class TrainLoop {
 public:
  // `build` names the code, which is one of the traits. The first three arguments must outlive it.
  static absl::StatusOr<std::unique_ptr<TrainLoop>> Create(const Setup& setup,
                                                           ops::Backend& backend,
                                                           Observer& observer,
                                                           const Origin& origin = {},
                                                           const std::string& build = "");

  const Traits& traits() const { return traits_; }
  const data::Fingerprint& data() const { return data_; }
  const v1::Provenance& provenance() const { return provenance_; }

  // Until the job is done, or saved if that is all that is asked. After ABORTED, which a stop or a
  // lost peer causes, another generation can go on from the last step that any worker finished.
  // The exchange must not outlive this object.
  absl::Status Run(const Generation& generation);

  // The bytes of model.safetensors, which has the moving average if the job keeps one.
  absl::StatusOr<std::string> ExportWeights() const;
  // Its moments are stale if servers hold them.
  absl::StatusOr<Checkpoint> Snapshot() const;

  int64_t steps() const { return steps_; }
  // The steps at which a loss was first not finite, or 0; and that as an error. It is final.
  int64_t diverged_at() const { return tracker_->diverged_at(); }
  const absl::Status& divergence() const { return tracker_->divergence(); }
  // What a spot check has found. It is final.
  const std::optional<v1::Disagreement>& disagreement() const { return checker_.disagreement(); }
  const HashChain& hash_chain() const { return chain_; }
  // If not OK, the job cannot go on from this worker alone, and Run fails so unless others help.
  absl::Status CheckEvaluationsKnown() const { return tracker_->CheckEvaluationsKnown(steps_); }
  // Rank 0 keeps a recent one in memory.
  std::optional<Checkpoint> TakeLastGoodState() { return std::exchange(last_good_, {}); }

  // For looking into steps outside of any generation. They tell the observer nothing.
  absl::Status Rewind(const Checkpoint& checkpoint);
  absl::StatusOr<StepMetrics> StepAlone();
  absl::StatusOr<Inspection> InspectNextStep() { return Inspect(setup_, lanes_, steps_); }

 private:
  TrainLoop(const Setup& setup, Observer& observer, Lanes lanes, ops::Optimizer optimizer);

  absl::Status Start(const Origin& origin);
  absl::Status Restore(const Origin& origin);
  absl::StatusOr<model::Weights> DownloadWeights() const;

  absl::Status Upload(const Checkpoint& checkpoint);
  void PutMetrics(StepMetrics metrics, std::vector<float>& state) const;
  // Of the optimizer, in the run that gave this state.
  int64_t UpdatesOf(const std::vector<float>& state) const;

  absl::Status Join(const Generation& generation, sync::ResumePoint& resume_point);
  absl::Status Proceed(const Generation& generation);
  absl::Status AssignRank(const Generation& generation, const ShardBalancer& balancer);
  absl::Status TakeSteps(const Generation& generation, int64_t end);
  absl::Status TakeClaimedSteps(const Generation& generation, int64_t end);
  absl::Status TakeInterval(const Generation& generation, int64_t end, ShardBalancer& balancer);
  absl::Status EvaluateIfDue(const Generation& generation);
  absl::Status Evaluate(const Generation& generation);
  absl::Status ShowSample();
  absl::Status CheckAndSaveIfDue(const Generation& generation);
  absl::Status Conclude(const Generation& generation);
  absl::Status KeepGoodState(const Generation& generation);
  absl::Status TraceIfDue(Profiler& profiler, bool last);
  void ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times);

  const Setup& setup_;
  Observer& observer_;
  Lanes lanes_;
  const ops::Optimizer optimizer_;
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
  std::map<std::string, int64_t> batches_tracked_;

  int64_t steps_;
  int64_t saved_at_ = -1;
  Instant last_save_ = Now();
  std::optional<double> best_score_;

  std::optional<Checkpoint> last_good_;
  RateLimiter keeping_;
  RateLimiter measuring_;
  // Whether the executor is set up for StepAlone.
  bool alone_ = false;
};

}  // namespace lockstep::train
