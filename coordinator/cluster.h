#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "coordinator/artifact_store.h"
#include "coordinator/census.h"
#include "coordinator/lifecycle.h"
#include "coordinator/roster.h"
#include "history/job_store.h"
#include "telemetry/metrics.h"

namespace lockstep::coordinator {

// The queue, the nodes, and who runs what. Every change of a job's state is on disk before anyone
// is told of it; if it cannot be stored, it does not happen. Thread-safe.
class Cluster {
 public:
  struct Options {
    Duration heartbeat_timeout = std::chrono::seconds(10);
    std::function<Instant()> now = Now;
    std::function<double()> unix_seconds = UnixSeconds;
    // No job gets a lower one.
    int64_t first_id = 1;
  };

  // Takes up the jobs that the store has as unfinished.
  static absl::StatusOr<std::unique_ptr<Cluster>> Open(history::JobStore store,
                                                       ArtifactStore& artifacts,
                                                       telemetry::Metrics& metrics,
                                                       Options options);

  // The job must be completed and checked.
  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request);
  absl::StatusOr<v1::Job> Get(const std::string& id);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);
  absl::StatusOr<v1::Job> Cancel(const std::string& id);
  absl::StatusOr<v1::Job> Pause(const std::string& id);
  absl::StatusOr<v1::Job> Resume(const std::string& id);
  absl::StatusOr<v1::Job> Profile(const std::string& id, int64_t steps);
  v1::ListNodesResponse Nodes();
  Census TakeCensus();

  // The job and its next few events, as soon as there are any or it differs from `seen`, and
  // otherwise after `timeout`.
  absl::StatusOr<v1::WatchJobResponse> Await(const v1::WatchJobRequest& request,
                                             const v1::Job& seen, Duration timeout);

  absl::StatusOr<v1::HeartbeatResponse> Heartbeat(const v1::HeartbeatRequest& request,
                                                  Duration timeout);
  absl::Status Report(const v1::TaskReport& report);
  absl::Status Leave(const std::string& node_id);
  // The connection on which the node attends has closed.
  void HangUp(const std::string& node_id);

  // Drops silent nodes, pauses jobs that are out of time, and retries what could not be stored.
  // Call it several times a second.
  void Tick();
  // Ends all waits, now and later.
  void Close();

 private:
  Cluster(history::JobStore store, ArtifactStore& artifacts, telemetry::Metrics& metrics,
          Options options);

  // These need the lock.
  absl::StatusOr<v1::JobRecord> Find(const std::string& id) const;
  absl::Status Commit(const Transition& transition);
  absl::StatusOr<v1::Job> Change(const std::string& id, void (Transition::*change)());
  void Discard(const std::string& sha256, const v1::JobRecord& owner);
  absl::Status Drop(const std::string& node_id, std::string_view why);
  void StartWhatFits();
  void PauseWhatIsOutOfTime();

  const Options options_;
  ArtifactStore& artifacts_;
  telemetry::Histogram& queue_wait_;
  telemetry::Counter& losses_;
  telemetry::Counter& submissions_;
  telemetry::Counter& interruptions_;

  std::mutex mutex_;
  std::condition_variable jobs_changed_;
  std::condition_variable tasks_changed_;
  history::JobStore store_;
  Roster roster_;
  // Their progress may be newer than the store's.
  std::map<int64_t, v1::JobRecord> unfinished_;
  std::deque<std::pair<Instant, v1::Job>> just_ended_;
  // Nodes that have just gone, and when. A heartbeat of theirs may still be on its way.
  std::map<std::string, Instant> departed_;
  Instant last_tick_;
  Instant last_own_pause_ = Instant::min();
  bool schedule_again_ = true;
  bool closed_ = false;
};

}  // namespace lockstep::coordinator
