#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "history/job_store.h"
#include "history/runs.h"
#include "history/sweep_driver.h"

// The record of this user's runs of `lockstep train`. It is a database like a coordinator's, which
// each run writes its own job into. A run holds the lock on running/ID for as long as it lives, and
// finds what it is asked to do in running/ID.asked. A sweep likewise has running/sweep-ID,
// and keeps its copy of the job file in running/sweep-ID.job.

namespace lockstep::history {

Path LocalRunsFolder();
bool HasLocalRuns();

absl::StatusOr<std::unique_ptr<Runs>> OpenLocalRuns();

// The run that has been begun in this folder since then, in seconds since 1970.
absl::StatusOr<std::optional<v1::Job>> FindRunIn(Runs& runs, const Path& folder, double since);

// One run's own entry.
class LocalRun {
 public:
  static absl::StatusOr<std::unique_ptr<LocalRun>> Begin(const v1::JobSpec& spec,
                                                         const Path& folder);
  LocalRun(const LocalRun&) = delete;
  ~LocalRun();

  int64_t id() const { return id_; }
  // Other processes annotate the entry, so its annotations stay as they are.
  absl::Status Save(v1::Job job, const News& news);
  void AddAnnotations(v1::Job& job) const;
  // An action, and its steps.
  std::optional<std::pair<Runs::Action, int64_t>> TakeRequest() const;

 private:
  LocalRun(JobStore store, int64_t id, Descriptor lock, Path folder)
      : store_(std::move(store)), id_(id), lock_(std::move(lock)), folder_(std::move(folder)) {}

  JobStore store_;
  const int64_t id_;
  const Descriptor lock_;
  const Path folder_;
};

// One sweep's own entry.
class LocalSweep {
 public:
  // `job_bytes`, the job file's contents, and `settings` are for every trial. `folder` is for their
  // folders.
  static absl::StatusOr<std::unique_ptr<LocalSweep>> Begin(
      const job::Sweep& plan, std::string_view job_bytes, const Path& folder,
      const std::vector<std::string>& settings);
  // Leaves the sweep to a process in the background, which calls TakeOver.
  absl::Status HandOver() const;
  static absl::StatusOr<std::unique_ptr<LocalSweep>> TakeOver(const std::string& id);
  LocalSweep(const LocalSweep&) = delete;
  ~LocalSweep();

  SweepDriver& driver() { return *driver_; }
  // A copy of the job file as it was when the sweep began. It goes when the sweep has ended.
  Path job_snapshot() const;
  bool IsCancelled() const;
  // Records a run as one of its trials.
  absl::Status Mark(const std::string& job, const v1::Trial& trial);

 private:
  explicit LocalSweep(JobStore store) : store_(std::move(store)) {}

  JobStore store_;
  Descriptor lock_;
  std::unique_ptr<SweepDriver> driver_;
};

}  // namespace lockstep::history
