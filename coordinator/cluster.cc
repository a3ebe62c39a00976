#include "coordinator/cluster.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "history/annotations.h"
#include "job/message_bytes.h"
#include "job/recipe.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

constexpr int64_t kMaxUnfinishedJobs = 20'000;
constexpr std::chrono::seconds kDepartedGracePeriod(1);
// So that a scrape sees how a job ended.
constexpr std::chrono::minutes kEndedJobMetricsLifetime(2);
constexpr size_t kMaxEndedJobsInMetrics = 100;
constexpr double kMinClockJumpSeconds = 5;

// With more jobs and nodes than this, a round of scheduling is too slow to follow every change.
constexpr size_t kLargeCluster = 500;
// The time that a round may spend storing decisions under the lock. The rest wait for the next.
constexpr std::chrono::milliseconds kSchedulingBudget(20);
// Rounds hold calls up, so they get at most a fifth of the time.
constexpr int kPeriodPerRound = 5;

using history::NumberOf;

}  // namespace

Cluster::Cluster(history::JobStore store, ArtifactStore& artifacts, telemetry::Metrics& metrics,
                 Options options)
    : options_(std::move(options)),
      artifacts_(artifacts),
      queue_wait_(metrics.NewTimer("coordinator_queue_wait_seconds",
                                   "Time that jobs spend in the queue before they run.")),
      losses_(metrics.NewCounter("coordinator_lost_nodes_total",
                                 "Nodes that were lost without shutting down cleanly.")),
      submissions_(metrics.NewCounter("coordinator_submissions_total", "Jobs accepted.")),
      interruptions_(metrics.NewCounter("coordinator_interruptions_total",
                                        "Times that a running job lost one of its processes.")),
      failures_(metrics.NewCounter("coordinator_failed_jobs_total", "Jobs that have failed.")),
      store_(std::move(store)),
      collector_(store_, artifacts, options_.retention_seconds),
      last_tick_(options_.now()),
      date_offset_(options_.unix_seconds() - Seconds(last_tick_.time_since_epoch())) {}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Open(history::JobStore store,
                                                       ArtifactStore& artifacts,
                                                       telemetry::Metrics& metrics,
                                                       Options options) {
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> records, store.Unfinished());
  ASSIGN_OR_RETURN(const std::vector<v1::NodeMark> marks, store.Marks());
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> owing, store.OwingWebhookCalls());
  for (const v1::JobRecord& record : owing) options.call_webhook(record.job());
  std::unique_ptr<Cluster> cluster(
      new Cluster(std::move(store), artifacts, metrics, std::move(options)));
  for (const v1::NodeMark& mark : marks) cluster->roster_.SetMark(mark);
  for (const v1::JobRecord& record : records) {
    const int64_t id = NumberOf(record.job().id());
    cluster->unfinished_[id] = record;
    cluster->roster_.Reassign(id, {}, record, cluster->last_tick_);
  }
  cluster->Tick();
  return cluster;
}

absl::StatusOr<v1::JobRecord> Cluster::Find(const std::string& id) const {
  const int64_t number = NumberOf(id);
  if (const auto entry = unfinished_.find(number); entry != unfinished_.end()) return entry->second;
  return store_.Find(id);
}

absl::Status Cluster::Commit(const Transition& transition) {
  const v1::JobRecord& next = transition.record();
  const int64_t id = NumberOf(next.job().id());
  const auto known = unfinished_.find(id);
  const v1::JobRecord& before =
      known != unfinished_.end() ? known->second : v1::JobRecord::default_instance();
  const v1::JobState state = next.job().state();
  const bool moved = state != before.job().state();
  const bool calls_webhook = moved && job::HasEnded(state) && !next.job().spec().webhook().empty();
  // Progress alone is not worth a write: the workers would tell a restarted coordinator again.
  if (moved || transition.worth_storing()) {
    history::News news = transition.news();
    if (calls_webhook) news.owes_webhook_call = true;
    const absl::Status stored = store_.Save(id, next, news);
    unstored_.Note("cannot store a job", stored);
    RETURN_IF_ERROR(stored);
  }
  if (calls_webhook) options_.call_webhook(next.job());
  if (transition.interrupted()) interruptions_.Increment();
  if (moved && state == v1::JOB_STATE_FAILED) failures_.Increment();
  if (moved && state == v1::JOB_STATE_RUNNING && before.job().state_since() > 0) {
    queue_wait_.Observe(std::max(0., next.job().state_since() - before.job().state_since()));
  }
  if (moved) {
    Log("job ", id, ": ", history::ShownState(next.job()), next.job().has_failure() ? ": " : "",
        next.job().failure().message());
  }
  const std::vector<std::string> reassigned = roster_.Reassign(id, before, next, options_.now());
  schedule_again_ |= moved || !reassigned.empty();
  if (job::HasEnded(state)) {
    just_ended_.emplace_back(options_.now(), next.job());
    if (just_ended_.size() > kMaxEndedJobsInMetrics) just_ended_.pop_front();
    unfinished_.erase(id);
  } else {
    unfinished_[id] = next;
  }
  for (const std::string& node_id : reassigned) AnswerHeartbeat(node_id, /*force=*/false);
  for (const std::string& sha256 : transition.discarded()) collector_.Discard(sha256);
  WakeWatchers(id);
  return absl::OkStatus();
}

void Cluster::WakeWatchers(int64_t id) {
  for (auto [next, end] = watchers_.equal_range(id); next != end; ++next)
    next->second->notify_one();
}

void Cluster::SetWaitingFor(v1::Job& job, const std::string& what) {
  if (job.waiting_for() == what) return;
  job.set_waiting_for(what);
  WakeWatchers(NumberOf(job.id()));
}

absl::Status Cluster::ApplyDecision(const Decision& decision, v1::JobRecord& record) {
  const bool queued = record.job().state() == v1::JOB_STATE_QUEUED;
  Transition transition(record);
  if (decision.preempt) transition.Preempt(decision.why);
  for (const v1::Node* node : decision.released) {
    transition.Withdraw(node->id(), absl::StrCat(Describe(*node), " leaves, ", decision.why));
  }
  if (!decision.workers.empty()) {
    queued ? transition.Start(decision, options_.unix_seconds())
           : transition.Grow(decision.workers);
    if (!decision.why.empty()) transition.Note(decision.why);
  }
  absl::Status stored = Commit(transition);
  if (!stored.ok() && queued) {
    SetWaitingFor(*record.mutable_job(),
                  Printable(absl::StrCat("room on disk: ", stored.message())));
  }
  return stored;
}

void Cluster::RunScheduler() {
  if (!std::exchange(schedule_again_, false)) return;
  std::vector<v1::JobRecord*> jobs;
  jobs.reserve(unfinished_.size());
  for (auto& [id, record] : unfinished_) jobs.push_back(&record);
  const std::vector<Decision> decisions = Schedule(jobs, roster_.supply());
  const Instant deadline = options_.now() + kSchedulingBudget;
  bool stopped = false;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Decision& decision = decisions[i];
    if (decision.workers.empty() && decision.released.empty() && !decision.preempt) {
      v1::Job& job = *jobs[i]->mutable_job();
      if (job.state() == v1::JOB_STATE_QUEUED) SetWaitingFor(job, decision.why);
    } else {
      stopped = stopped || options_.now() > deadline || !ApplyDecision(decision, *jobs[i]).ok();
      schedule_again_ = true;
    }
  }
}

void Cluster::StartWhatFits() {
  if (unfinished_.size() + roster_.size() > kLargeCluster) return;
  RunScheduler();
  // Workers that the first round took from one job go to another in the second.
  RunScheduler();
}

absl::Status Cluster::CheckUploaded(const v1::JobRecord& record) const {
  for (const auto& [field, sha256] : {std::pair{"resume_sha256", record.resume_sha256()},
                                      {"start_weights_sha256", record.start_weights_sha256()},
                                      {"data_sha256", record.data_sha256()}}) {
    if (sha256.empty() || artifacts_.Contains(sha256)) continue;
    return absl::FailedPreconditionError(absl::StrCat(field, ": upload the file first"));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> Cluster::Submit(v1::JobRecord record) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(int64_t id, store_.FindRequest(record.request_id()));
  if (id == 0) {
    if (std::ssize(unfinished_) >= kMaxUnfinishedJobs) {
      return absl::ResourceExhaustedError("the queue is full, with " +
                                          Count(kMaxUnfinishedJobs, "job"));
    }
    RETURN_IF_ERROR(CheckUploaded(record));
    ASSIGN_OR_RETURN(id, store_.NextId());
    id = std::max(id, options_.first_id);
    v1::Job& job = *record.mutable_job();
    job.set_id(absl::StrCat(id));
    job.set_state(v1::JOB_STATE_QUEUED);
    job.set_waiting_for("its turn");
    job.set_submitted_at(UnixSeconds());
    job.set_state_since(job.submitted_at());
    job.set_version(kVersion);
    job.mutable_provenance()->set_guarantee_lost(job::WhyNotReproducible(job.spec()));
    // Counting on from the time keeps this job apart from one with the same id that nodes may still
    // be running for a coordinator whose state was lost.
    record.set_serial(static_cast<int64_t>(job.submitted_at() * 1e6));
    const v1::ProfileSpec profile = job.spec().profile();
    Transition transition(std::move(record));
    if (profile.enabled())
      transition.OrderTrace(std::max<int64_t>(1, profile.start_step()), profile.steps());
    RETURN_IF_ERROR(Commit(transition));
    submissions_.Increment();
    StartWhatFits();
  }
  ASSIGN_OR_RETURN(record, Find(absl::StrCat(id)));
  return record.job();
}

absl::StatusOr<v1::Job> Cluster::Get(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(id));
  return record.job();
}

absl::StatusOr<v1::ListJobsResponse> Cluster::List(const v1::ListJobsRequest& request) {
  constexpr size_t kPageBytes = 2 << 20;
  // A few large jobs fill a page, and the rest must not be parsed under the lock for nothing.
  constexpr int kRecordsPerRead = 32;
  const int64_t first = request.page_token().empty() ? std::numeric_limits<int64_t>::max()
                                                     : NumberOf(request.page_token());
  if (first == 0) return BadInput("page_token: is not one that ListJobs returned");
  const int size = request.page_size() > 0 ? std::min(request.page_size(), 1000) : 100;

  const std::scoped_lock lock(mutex_);
  v1::ListJobsResponse page;
  size_t bytes = 0;
  for (int64_t next = first; next > 0;) {
    ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> stored,
                     store_.UpTo(next, std::min(kRecordsPerRead, size + 1)));
    if (stored.empty()) break;
    for (const v1::JobRecord& record : stored) {
      if (page.jobs_size() == size || bytes > kPageBytes) {
        page.set_next_page_token(record.job().id());
        return page;
      }
      const auto live = unfinished_.find(NumberOf(record.job().id()));
      *page.add_jobs() = (live != unfinished_.end() ? live->second : record).job();
      bytes += record.ByteSizeLong();
    }
    next = NumberOf(stored.back().job().id()) - 1;
  }
  return page;
}

absl::StatusOr<v1::Job> Cluster::Change(const std::string& id,
                                        const std::function<void(Transition&)>& change) {
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
  const v1::JobState state = record.job().state();
  if (job::HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has already ended: it is ", job::StateName(state)));
  }
  Transition transition(std::move(record));
  change(transition);
  RETURN_IF_ERROR(Commit(transition));
  StartWhatFits();
  ASSIGN_OR_RETURN(record, Find(id));
  return record.job();
}

absl::StatusOr<v1::Job> Cluster::Cancel(const std::string& id, bool now) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(id));
  if (record.job().state() == v1::JOB_STATE_CANCELLED) return record.job();
  return Change(id, [=](Transition& transition) { transition.Cancel(now); });
}

absl::StatusOr<v1::Job> Cluster::Prune(const std::string& id, int epoch) {
  const std::scoped_lock lock(mutex_);
  return Change(id, [=](Transition& transition) { transition.Prune(epoch); });
}

absl::StatusOr<v1::Job> Cluster::Annotate(const v1::AnnotateJobRequest& request) {
  const int64_t id = NumberOf(request.id());
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(request.id()));
  RETURN_IF_ERROR(history::Annotate(request, *record.mutable_job()));
  RETURN_IF_ERROR(store_.Save(id, record, {}));
  if (const auto live = unfinished_.find(id); live != unfinished_.end())
    history::CopyAnnotations(record.job(), *live->second.mutable_job());
  WakeWatchers(id);
  return record.job();
}

absl::Status Cluster::FinishWebhookCall(const std::string& id, const std::string& note) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
  Transition transition(std::move(record));
  transition.Note(note);
  return store_.Save(NumberOf(id), transition.record(),
                     {.events = transition.news().events, .owes_webhook_call = false});
}

absl::StatusOr<v1::Job> Cluster::SetPriority(const std::string& id, int priority) {
  const std::scoped_lock lock(mutex_);
  schedule_again_ = true;
  return Change(id, [=](Transition& transition) { transition.SetPriority(priority); });
}

absl::Status Cluster::Delete(const std::string& id, bool only_artifacts) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
  if (const v1::JobState state = record.job().state(); !job::HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " is ", job::StateName(state), "; cancel it first"));
  }
  return collector_.Delete(std::move(record), only_artifacts);
}

absl::StatusOr<v1::Job> Cluster::Pause(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return Change(id, &Transition::Pause);
}

absl::StatusOr<v1::Job> Cluster::Resume(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return Change(id, &Transition::Resume);
}

absl::StatusOr<v1::Job> Cluster::Profile(const std::string& id, int64_t steps) {
  if (steps < 1 || steps > 1'000'000) return BadInput("steps: must be from 1 to 1,000,000");
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
  if (const v1::JobState state = record.job().state(); state != v1::JOB_STATE_RUNNING) {
    return absl::FailedPreconditionError(absl::StrCat("job ", id, " is ", job::StateName(state)));
  }
  Transition transition(std::move(record));
  transition.OrderTrace(0, steps);
  RETURN_IF_ERROR(Commit(transition));
  return transition.record().job();
}

ClusterMetrics Cluster::TakeClusterMetrics() {
  const std::scoped_lock lock(mutex_);
  ClusterMetrics cluster_metrics = {.now = options_.unix_seconds(), .nodes = roster_.List()};
  for (const auto& [id, record] : unfinished_) cluster_metrics.Count(record.job());
  std::erase_if(just_ended_, [&](const auto& entry) {
    return options_.now() - entry.first > kEndedJobMetricsLifetime;
  });
  for (const auto& [time, job] : just_ended_) cluster_metrics.Count(job);
  return cluster_metrics;
}

void Cluster::HoldArtifacts() {
  const std::scoped_lock lock(mutex_);
  collector_.Hold();
}

v1::ListNodesResponse Cluster::Nodes() {
  const std::scoped_lock lock(mutex_);
  v1::ListNodesResponse list = roster_.List();
  list.set_requires_tls(options_.requires_tls);
  return list;
}

int Cluster::CountWorkers() {
  const std::scoped_lock lock(mutex_);
  return roster_.CountWorkers();
}

absl::StatusOr<v1::WatchJobResponse> Cluster::Await(const v1::WatchJobRequest& request,
                                                    const v1::Job& seen, Duration timeout) {
  const int64_t id = NumberOf(request.id());
  // Below 0 a job without events would always seem to have new ones.
  const int64_t after = std::max<int64_t>(0, request.after_sequence());
  const std::string seen_bytes = job::CanonicalBytes(seen);
  std::condition_variable changed;
  std::unique_lock lock(mutex_);
  const auto watcher = watchers_.emplace(id, &changed);
  changed.wait_for(lock, timeout, [&] {
    const auto entry = unfinished_.find(id);
    return closed_ || entry == unfinished_.end() || entry->second.events() > after ||
           job::CanonicalBytes(entry->second.job()) != seen_bytes;
  });
  watchers_.erase(watcher);
  if (closed_) return absl::UnavailableError("the coordinator is stopping");
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(request.id()));
  ASSIGN_OR_RETURN(const auto events, store_.Events(id, after));
  v1::WatchJobResponse response;
  *response.mutable_job() = record.job();
  response.mutable_events()->Assign(events.begin(), events.end());
  return response;
}

double Cluster::TrackClockJumps() {
  const double date = options_.unix_seconds();
  const double offset = date - Seconds(options_.now().time_since_epoch());
  const double jump = offset - std::exchange(date_offset_, offset);
  if (std::abs(jump) < kMinClockJumpSeconds) return date;
  Warn("the date has jumped by ", std::llround(jump),
       " seconds; time limits and ages allow for it");
  collector_.AllowForJump(jump, date);
  for (auto& [id, record] : unfinished_) {
    if (record.deadline() == 0) continue;
    record.set_deadline(record.deadline() + jump);
    store_.Save(id, record, {}).IgnoreError();
  }
  return date;
}

void Cluster::PauseWhatIsOutOfTime(double date) {
  for (const auto& [id, record] : unfinished_) {
    if (record.deadline() == 0 || date < record.deadline() ||
        record.job().state() == v1::JOB_STATE_PAUSED) {
      continue;
    }
    Transition transition(record);
    transition.RunOutOfTime();
    Commit(transition).IgnoreError();
  }
}

void Cluster::EndLongWaits(Instant now) {
  const auto earlier = std::exchange(waits_, {});
  for (const auto& [id, record] : unfinished_) {
    const std::optional<Wait> wait = WaitOf(record);
    if (!wait) continue;
    const auto known = earlier.find(id);
    const bool goes_on = known != earlier.end() && known->second.wait == *wait;
    waits_[id] = {*wait, goes_on ? known->second.deadline : now + wait->timeout};
  }
  for (auto& [id, timed] : waits_) {
    if (now < timed.deadline) continue;
    Transition transition(unfinished_.at(id));
    (transition.*timed.wait.give_up)();
    if (Commit(transition).ok()) timed.deadline = now + timed.wait.timeout;
  }
}

void Cluster::Tick() {
  const std::scoped_lock lock(mutex_);
  const Instant now = options_.now();
  if (now - std::exchange(last_tick_, now) > options_.heartbeat_timeout / 2) {
    roster_.ResetHeartbeats(now);
    last_own_pause_ = now;
  }
  std::erase_if(departed_,
                [&](const auto& entry) { return now - entry.second >= kDepartedGracePeriod; });
  const double date = TrackClockJumps();
  PauseWhatIsOutOfTime(date);
  EndLongWaits(now);
  for (const std::string& id : roster_.SilentSince(now - options_.heartbeat_timeout)) {
    // If that cannot be stored, the node stays, and the next tick tries again.
    if (Drop(id, "stopped sending heartbeats").ok()) losses_.Increment();
  }
  schedule_again_ |= roster_.ExpireQuarantines(now);
  if (now >= next_round_) {
    RunScheduler();
    next_round_ = now + kPeriodPerRound * (options_.now() - now);
  }
  StartWhatFits();
  for (auto next = pending_heartbeats_.begin(); next != pending_heartbeats_.end();) {
    const auto& [id, held] = *next++;
    if (held.due <= now) AnswerHeartbeat(std::string(id), /*force=*/true);
  }
  if (!options_.keeps_everything) collector_.Collect(date);
}

void Cluster::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const auto& [id, changed] : watchers_) changed->notify_one();
  while (!pending_heartbeats_.empty())
    AnswerHeartbeat(std::string(pending_heartbeats_.begin()->first), /*force=*/true);
}

}  // namespace lockstep::coordinator
