#pragma once

#include <set>
#include <string>
#include <vector>

#include "history/sweep_store.h"
#include "job/sweep.h"

namespace lockstep::history {

// Where a sweep's trials run. An error is taken to pass, and the call is made again.
class TrialRunner {
 public:
  virtual ~TrialRunner() = default;

  // Starting a trial again, after a restart, must not make a second job. FAILED_PRECONDITION fails
  // the trial.
  virtual absl::Status Start(const v1::Sweep& sweep, const v1::SweepTrial& trial) = 0;
  // The job of a trial that has started. It has no id until it is on record.
  virtual absl::StatusOr<v1::Job> Look(const v1::Sweep& sweep, const v1::SweepTrial& trial) = 0;
  virtual absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) = 0;
  // As pruned, if it has pruned_at_epoch.
  virtual absl::Status Stop(const v1::SweepTrial& trial) = 0;
};

// What the trial's job says of its sweep.
v1::Trial TrialOf(const v1::Sweep& sweep, const v1::SweepTrial& trial);

inline bool HasEnded(const v1::SweepTrial& trial) {
  return trial.state() >= v1::TRIAL_STATE_SUCCEEDED;
}

// As users see it: "PRUNED".
std::string StateName(const v1::SweepTrial& trial);

// Those that ran to their end come first, and then the best.
void RankTrials(const v1::SweepSpec& spec, std::vector<v1::SweepTrial>& trials);

// Sees a sweep through: starts its trials in order, and prunes those that fall behind. All that it
// knows is stored, so another can take over after a restart. Not thread-safe.
class SweepDriver {
 public:
  // Stores a new sweep with the trials of `plan`. `sweep` has its id, and its state: QUEUED if its
  // trials are still to be submitted, or else RUNNING.
  static absl::StatusOr<SweepDriver> Create(SweepStore store, v1::Sweep sweep,
                                            const job::Sweep& plan);
  static absl::StatusOr<SweepDriver> Open(SweepStore store, const std::string& id);

  const v1::Sweep& sweep() const { return sweep_; }
  // Of all its trials.
  int64_t settings_bytes() const { return settings_bytes_; }

  // For a sweep that is QUEUED. They do nothing to a trial that has been submitted.
  absl::Status Submit(int trial, v1::JobRecord record);
  absl::Status Fail(int trial, const std::string& error);
  // The sweep ends as FAILED if there is a `failure`, and otherwise as CANCELLED.
  absl::Status Stop(const v1::Failure& failure = {});

  // Does what is due, without waiting, with at most `parallel` trials at a time.
  absl::Status Advance(TrialRunner& runner, int parallel);

 private:
  SweepDriver(SweepStore store, v1::Sweep sweep, std::vector<v1::SweepTrial> trials);

  absl::StatusOr<v1::SweepTrial*> Unsubmitted(int trial);
  absl::Status Follow(TrialRunner& runner, v1::SweepTrial& trial);
  absl::Status CheckForPruning(TrialRunner& runner, const v1::Job& job, v1::SweepTrial& trial);
  void Move(v1::SweepTrial& trial, v1::TrialState state);
  // Sums the trials up, and writes what has changed. After an error, the next call tries again.
  absl::Status Store();

  SweepStore store_;
  v1::Sweep sweep_;
  std::vector<v1::SweepTrial> trials_;
  job::Halving halving_;
  int64_t settings_bytes_ = 0;
  // These hold trials' numbers.
  std::set<int> running_;
  std::set<int> stopped_;
  std::set<int> unstored_;
  // No trial before this index is pending.
  size_t next_ = 0;
  bool changed_ = false;
};

}  // namespace lockstep::history
