#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/log.h"
#include "coordinator/cluster.h"
#include "history/sweep_driver.h"

namespace lockstep::coordinator {

// The sweeps that have not ended. Each holds its trials' jobs, and submits them to the cluster in
// turn, so that they queue with everybody else's. Thread-safe.
class Sweeps {
 public:
  // Takes up those that the store has as unfinished. The cluster must outlive this.
  static absl::StatusOr<std::unique_ptr<Sweeps>> Open(history::JobStore store, Cluster& cluster);

  absl::StatusOr<v1::Sweep> Create(const v1::SweepSpec& spec, const std::string& owner);
  // Takes what Admit gave.
  absl::Status Submit(const std::string& id, int trial, v1::JobRecord record);
  absl::Status Fail(const std::string& id, int trial, const std::string& error);
  absl::StatusOr<v1::Sweep> Cancel(const std::string& id);

  // Starts, prunes and stops trials. Call it several times a second.
  void Tick(Instant now);

 private:
  struct Entry {
    history::SweepDriver driver;
    // When it was last given a trial.
    Instant last_submission = Now();
    RetryWarning warning;
  };

  Sweeps(history::JobStore store, Cluster& cluster) : cluster_(cluster), store_(std::move(store)) {}

  // Needs the lock.
  absl::StatusOr<history::SweepDriver*> FindUnfinished(const std::string& id);

  Cluster& cluster_;
  std::mutex mutex_;
  const history::JobStore store_;
  std::map<int64_t, Entry> unfinished_;
};

}  // namespace lockstep::coordinator
