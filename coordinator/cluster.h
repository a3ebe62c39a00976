#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "base/log.h"
#include "coordinator/artifact_store.h"
#include "coordinator/cluster_metrics.h"
#include "coordinator/garbage_collector.h"
#include "coordinator/lifecycle.h"
#include "coordinator/roster.h"
#include "coordinator/timeouts.h"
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
    // After a job's end. 0 keeps it for ever.
    double retention_seconds = 0;
    // Also the artifacts that no job uses, by which rank 0 tells late ranks what it was given.
    bool keeps_everything = false;
    // As in a Task.
    bool requires_tls = false;
    // Told, under the lock, of each job that has ended and whose webhook is still to be called.
    std::function<void(const v1::Job&)> call_webhook = [](const v1::Job& /*job*/) {};
  };

  // Takes up the jobs that the store has as unfinished.
  static absl::StatusOr<std::unique_ptr<Cluster>> Open(history::JobStore store,
                                                       ArtifactStore& artifacts,
                                                       telemetry::Metrics& metrics,
                                                       Options options);

  // Takes what Admit gave.
  absl::StatusOr<v1::Job> Submit(v1::JobRecord record);
  absl::Status CheckUploaded(const v1::JobRecord& record) const;
  absl::StatusOr<v1::Job> Get(const std::string& id);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);
  absl::StatusOr<v1::Job> Cancel(const std::string& id, bool now);
  // Cancels a trial that fell behind at this epoch.
  absl::StatusOr<v1::Job> Prune(const std::string& id, int epoch);
  absl::StatusOr<v1::Job> Annotate(const v1::AnnotateJobRequest& request);
  // Its webhook is not to be called again. The note goes into its history.
  absl::Status FinishWebhookCall(const std::string& id, const std::string& note);
  absl::StatusOr<v1::Job> Pause(const std::string& id);
  absl::StatusOr<v1::Job> Resume(const std::string& id);
  absl::StatusOr<v1::Job> Profile(const std::string& id, int64_t steps);
  absl::StatusOr<v1::Job> SetPriority(const std::string& id, int priority);
  absl::Status Delete(const std::string& id, bool only_artifacts);
  absl::StatusOr<v1::MarkNodesResponse> Mark(const v1::MarkNodesRequest& request);
  v1::ListNodesResponse Nodes();
  int CountWorkers();
  // Keeps the checkpoints that jobs have now for long enough to back them up.
  void HoldArtifacts();
  ClusterMetrics TakeClusterMetrics();

  // The job and its next few events, as soon as there are any or it differs from `seen`, and
  // otherwise after `timeout`.
  absl::StatusOr<v1::WatchJobResponse> Await(const v1::WatchJobRequest& request,
                                             const v1::Job& seen, Duration timeout);

  // Calls `reply` once, under the lock: as soon as the node's tasks are not those that it knows,
  // and otherwise after a second at most.
  using Reply = std::function<void(absl::StatusOr<v1::HeartbeatResponse>)>;
  void Heartbeat(const v1::HeartbeatRequest& request, Reply reply);
  absl::Status Report(const v1::TaskReport& report);
  absl::Status Leave(const std::string& node_id);
  // The connection on which the node attends has closed.
  void HangUp(const std::string& node_id);

  // Drops silent nodes, pauses jobs that are out of time, deletes old ones, answers heartbeats and
  // retries what could not be stored. A large cluster also schedules only here.
  // Call it several times a second.
  void Tick();
  // Ends all waits, now and later.
  void Close();

 private:
  struct PendingHeartbeat {
    std::string revision;
    Instant due;
    Reply reply;
  };

  struct TimedWait {
    Wait wait;
    Instant deadline;
  };

  Cluster(history::JobStore store, ArtifactStore& artifacts, telemetry::Metrics& metrics,
          Options options);

  // These need the lock.
  absl::StatusOr<v1::JobRecord> Find(const std::string& id) const;
  absl::Status Commit(const Transition& transition);
  absl::StatusOr<v1::Job> Change(const std::string& id,
                                 const std::function<void(Transition&)>& change);
  void WakeWatchers(int64_t id);
  void SetWaitingFor(v1::Job& job, const std::string& what);
  absl::Status RegisterHeartbeat(const v1::HeartbeatRequest& request);
  // Answers its held heartbeat, if there is one: `force`, or only with news.
  void AnswerHeartbeat(const std::string& node_id, bool force);
  absl::Status Vacate(const std::string& node_id);
  absl::Status SetAside(const std::string& node_id);
  absl::Status SetDrained(const std::string& node_id, bool drained);
  // Ends its own drain, and its being set aside.
  absl::Status Undrain(const std::string& node_id);
  void UpdateSlotHealth(const v1::JobRecord& record, const v1::TaskReport& report);
  absl::Status Drop(const std::string& node_id, std::string_view why);
  void StartWhatFits();
  void RunScheduler();
  absl::Status ApplyDecision(const Decision& decision, v1::JobRecord& record);
  void PauseWhatIsOutOfTime(double date);
  void EndLongWaits(Instant now);
  // Seconds since 1970. If somebody has set the clock, what is timed by it is moved along.
  double TrackClockJumps();

  const Options options_;
  ArtifactStore& artifacts_;
  telemetry::Histogram& queue_wait_;
  telemetry::Counter& losses_;
  telemetry::Counter& submissions_;
  telemetry::Counter& interruptions_;
  telemetry::Counter& failures_;

  std::mutex mutex_;
  // The calls of Await that are waiting, by job.
  std::multimap<int64_t, std::condition_variable*> watchers_;
  history::JobStore store_;
  GarbageCollector collector_;
  Roster roster_;
  std::map<std::string, PendingHeartbeat> pending_heartbeats_;
  // Their progress may be newer than the store's.
  std::map<int64_t, v1::JobRecord> unfinished_;
  std::deque<std::pair<Instant, v1::Job>> just_ended_;
  // Nodes that have just gone, and when. A heartbeat of theirs may still be on its way.
  std::map<std::string, Instant> departed_;
  // By job.
  std::map<int64_t, TimedWait> waits_;
  Instant last_tick_;
  // The date, less the monotonic time.
  double date_offset_;
  Instant next_round_;
  Instant last_own_pause_ = Instant::min();
  RetryWarning unstored_;
  bool schedule_again_ = true;
  bool closed_ = false;
};

}  // namespace lockstep::coordinator
