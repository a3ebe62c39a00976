#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/checkpoint/checkpointer.h"
#include "train/diagnose/inspector.h"
#include "train/diagnose/profiler.h"
#include "train/execute/shard_balancer.h"
#include "train/execute/step_executor.h"
#include "train/generation.h"
#include "train/metrics/step_meter.h"
#include "train/metrics/validator.h"
#include "train/rate_limiter.h"
#include "train/state.h"
#include "train/verify/spot_checker.h"

namespace lockstep::train {

// The one training loop. It takes intervals of steps, and at the sync points between them lets the
// validator, the spot checker, the checkpointer and the profiler do what is due.
class TrainLoop {
 public:
  // `build` names the code, which is one of the traits. `memory_bytes` is what the worker offers.
  // The first three arguments must outlive it.
  static absl::StatusOr<std::unique_ptr<TrainLoop>> Create(
      const Setup& setup, ops::Backend& backend, Observer& observer, const Origin& origin = {},
      const std::string& build = "", std::optional<int64_t> memory_bytes = {});

  // Trains until the job is done, or saved if that is all that is asked. After ABORTED, which a
  // stop or a lost peer causes, another generation can go on from the last step that any worker
  // finished. The exchange must not outlive this object.
  absl::Status Run(const Generation& generation);

  TrainState& state() { return *state_; }
  const TrainState& state() const { return *state_; }
  Checkpointer& checkpointer() { return checkpointer_; }

  int64_t steps() const { return state_->steps(); }
  // The steps at which a loss was first not finite, or 0; and that as an error. It is final.
  int64_t diverged_at() const { return tracker_.diverged_at(); }
  const absl::Status& divergence() const { return tracker_.divergence(); }
  // What a spot check has found. It is final.
  const std::optional<v1::Disagreement>& disagreement() const { return checker_.disagreement(); }

  // For looking into steps outside of any generation. They tell the observer nothing.
  absl::StatusOr<StepMetrics> StepAlone();
  absl::StatusOr<Inspection> InspectNextStep() { return Inspect(setup_, lanes_, steps()); }
  absl::Status Rewind();

 private:
  TrainLoop(const Setup& setup, Observer& observer, std::unique_ptr<TrainState> state);

  absl::Status RunGeneration(const Generation& generation);
  absl::Status AssignRank(const Generation& generation, const ShardBalancer& balancer);
  absl::Status TakeSteps(const Generation& generation, int64_t end);
  absl::Status TakeClaimedSteps(const Generation& generation, int64_t end);
  absl::Status TakeInterval(const Generation& generation, int64_t end, ShardBalancer& balancer);
  absl::Status CheckAndSaveIfDue(const Generation& generation);
  absl::Status Finish(const Generation& generation);
  static absl::Status StopIfDrained(const Generation& generation);
  int64_t WeightBytes() const;
  absl::Status TraceIfDue(Profiler& profiler, bool last);
  void ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times);

  const Setup& setup_;
  Observer& observer_;
  const std::unique_ptr<TrainState> state_;
  // These two are the state's.
  Lanes& lanes_;
  MetricsTracker& tracker_;
  StepExecutor executor_;
  SpotChecker checker_;
  Validator validator_;
  Checkpointer checkpointer_;
  StepMeter meter_;
  RateLimiter measuring_;
  // Whether the executor is set up for StepAlone.
  bool alone_ = false;
};

}  // namespace lockstep::train
