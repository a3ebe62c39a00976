#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "history/job_store.h"
#include "history/runs.h"

// The record of this user's runs of `lockstep train`. It is a database like a coordinator's, which
// each run writes its own job into. A run holds the lock on running/ID for as long as it lives, and
// finds what it is asked to do in running/ID.asked.

namespace lockstep::history {

Path LocalRunsFolder();
bool HasLocalRuns();

absl::StatusOr<std::unique_ptr<Runs>> OpenLocalRuns();

// One run's own entry.
class LocalRun {
 public:
  static absl::StatusOr<std::unique_ptr<LocalRun>> Begin(const v1::JobSpec& spec,
                                                         const Path& folder);
  LocalRun(const LocalRun&) = delete;
  ~LocalRun();

  int64_t id() const { return id_; }
  absl::Status Save(v1::Job job, const News& news);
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

}  // namespace lockstep::history
