#pragma once

#include <string>
#include <vector>

#include "base/log.h"
#include "coordinator/artifact_store.h"
#include "history/job_store.h"

namespace lockstep::coordinator {

// Deletes jobs, and the artifacts that no job has a use for. Not thread-safe.
class GarbageCollector {
 public:
  // Jobs are kept for `retention_seconds` after their end, or for ever if that is 0.
  GarbageCollector(history::JobStore& store, ArtifactStore& artifacts, double retention_seconds)
      : store_(store), artifacts_(artifacts), retention_seconds_(retention_seconds) {}

  // For what a running job has replaced.
  void Discard(const std::string& sha256);
  // For some hours Discard leaves what is stored now to Collect, so that a backup can copy it.
  void Hold();
  // The job must have ended.
  absl::Status Delete(v1::JobRecord record, bool only_artifacts);
  // Does a little of what is due. `now` is in seconds since 1970.
  void Collect(double now);
  // The date has been moved by that many seconds, to `now`, so ages may be wrong by as much.
  void AllowForJump(double seconds, double now);

 private:
  // Whoever stored or touched it since then is about to use it.
  void DiscardIfOlder(const std::string& sha256, double time);

  history::JobStore& store_;
  ArtifactStore& artifacts_;
  const double retention_seconds_;
  double held_at_ = 0;
  double listed_at_ = 0;
  // Taken off every age, until all that was stored before the last jump is old by any reckoning.
  double clock_error_seconds_ = 0;
  double clock_error_until_ = 0;
  std::vector<std::string> unchecked_;
  RetryWarning undeleted_;
};

}  // namespace lockstep::coordinator
