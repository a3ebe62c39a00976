#include "coordinator/cluster.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "job/recipe.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

constexpr int64_t kMaxUnfinishedJobs = 20'000;
constexpr std::chrono::seconds kMourning(1);
// So that a scrape sees how a job ended.
constexpr std::chrono::minutes kLingering(2);
constexpr size_t kMostLingering = 100;

using history::NumberOf;

std::string Describe(const v1::Node& node) {
  return absl::StrCat(job::RoleName(node.role()), " ", Printable(node.name()));
}

}  // namespace

Cluster::Cluster(history::JobStore store, ArtifactStore& artifacts, telemetry::Metrics& metrics,
                 Options options)
    : options_(std::move(options)),
      artifacts_(artifacts),
      queue_wait_(metrics.NewTimer("coordinator_queue_wait_seconds", "From queued to running.")),
      losses_(
          metrics.NewCounter("coordinator_lost_nodes_total", "Nodes that went without leaving.")),
      submissions_(metrics.NewCounter("coordinator_submissions_total", "Jobs accepted.")),
      interruptions_(metrics.NewCounter("coordinator_interruptions_total",
                                        "Times that a running job lost one of its processes.")),
      store_(std::move(store)),
      last_tick_(options_.now()) {}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Open(history::JobStore store,
                                                       ArtifactStore& artifacts,
                                                       telemetry::Metrics& metrics,
                                                       Options options) {
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> records, store.Unfinished());
  std::unique_ptr<Cluster> cluster(
      new Cluster(std::move(store), artifacts, metrics, std::move(options)));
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
  // Progress alone is not worth a write: the workers would tell a restarted coordinator again.
  if (moved || transition.worth_storing()) {
    RETURN_IF_ERROR(store_.Save(id, next, transition.news()));
  }
  if (transition.interrupted()) interruptions_.Increment();
  if (moved && state == v1::JOB_STATE_RUNNING && before.job().state_since() > 0) {
    queue_wait_.Observe(std::max(0., next.job().state_since() - before.job().state_since()));
  }
  if (moved) {
    Log("job ", id, ": ", job::StateName(state), next.job().has_failure() ? ": " : "",
        next.job().failure().message());
  }
  const bool reassigned = roster_.Reassign(id, before, next, options_.now());
  if (reassigned) tasks_changed_.notify_all();
  schedule_again_ |= moved || reassigned;
  if (job::HasEnded(state)) {
    just_ended_.emplace_back(options_.now(), next.job());
    if (just_ended_.size() > kMostLingering) just_ended_.pop_front();
    unfinished_.erase(id);
  } else {
    unfinished_[id] = next;
  }
  for (const std::string& sha256 : transition.discarded()) Discard(sha256, next);
  jobs_changed_.notify_all();
  return absl::OkStatus();
}

void Cluster::Discard(const std::string& sha256, const v1::JobRecord& owner) {
  const auto starts_from_it = [&](const auto& entry) {
    return entry.second.resume_sha256() == sha256 || entry.second.start_weights_sha256() == sha256;
  };
  if (owner.job().trace_sha256() != sha256 &&
      std::ranges::count(owner.job().checkpoints(), sha256, &v1::Checkpoint::sha256) == 0 &&
      std::ranges::none_of(unfinished_, starts_from_it)) {
    artifacts_.Remove(sha256);
  }
}

void Cluster::StartWhatFits() {
  if (!schedule_again_) return;
  std::vector<v1::JobRecord*> jobs;
  jobs.reserve(unfinished_.size());
  for (auto& [id, record] : unfinished_) jobs.push_back(&record);
  const std::vector<Verdict> verdicts = Schedule(jobs, roster_.supply());
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Verdict& verdict = verdicts[i];
    const bool queued = jobs[i]->job().state() == v1::JOB_STATE_QUEUED;
    if (verdict.workers.empty()) {
      if (queued) jobs[i]->mutable_job()->set_waiting_for(verdict.why);
      continue;
    }
    Transition transition(*jobs[i]);
    if (queued) transition.Start(verdict.workers, verdict.servers, options_.unix_seconds());
    if (!queued) transition.Grow(verdict.workers);
    if (!verdict.why.empty()) transition.Note(verdict.why);
    if (const absl::Status stored = Commit(transition); !stored.ok()) {
      const std::string why = Printable(absl::StrCat("room on disk: ", stored.message()));
      if (queued) jobs[i]->mutable_job()->set_waiting_for(why);
      return;
    }
  }
  schedule_again_ = false;
  jobs_changed_.notify_all();
}

absl::StatusOr<v1::Job> Cluster::Submit(const v1::SubmitJobRequest& request) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(int64_t id, store_.FindRequest(request.request_id()));
  if (id == 0) {
    if (std::ssize(unfinished_) >= kMaxUnfinishedJobs) {
      return absl::ResourceExhaustedError("the queue is full, with " +
                                          Count(kMaxUnfinishedJobs, "job"));
    }
    ASSIGN_OR_RETURN(id, store_.NextId());
    id = std::max(id, options_.first_id);
    v1::JobRecord record;
    record.set_request_id(request.request_id());
    record.set_start_weights_sha256(request.start_weights_sha256());
    record.set_resume_sha256(request.resume_sha256());
    v1::Job& job = *record.mutable_job();
    job.set_id(absl::StrCat(id));
    *job.mutable_spec() = request.spec();
    job.set_state(v1::JOB_STATE_QUEUED);
    job.set_submitted_at(UnixSeconds());
    job.set_state_since(job.submitted_at());
    job.set_version(kVersion);
    job.mutable_provenance()->set_guarantee_lost(job::WhyNotReproducible(request.spec()));
    // Counting on from the time keeps this job apart from one with the same id that nodes may still
    // be running for a coordinator whose state was lost.
    record.set_serial(static_cast<int64_t>(job.submitted_at() * 1e6));
    Transition transition(std::move(record));
    if (const v1::ProfileSpec& profile = request.spec().profile(); profile.enabled()) {
      transition.OrderTrace(std::max<int64_t>(1, profile.start_step()), profile.steps());
    }
    RETURN_IF_ERROR(Commit(transition));
    submissions_.Increment();
    StartWhatFits();
  }
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(absl::StrCat(id)));
  return record.job();
}

absl::StatusOr<v1::Job> Cluster::Get(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(id));
  return record.job();
}

absl::StatusOr<v1::ListJobsResponse> Cluster::List(const v1::ListJobsRequest& request) {
  constexpr size_t kPageBytes = 2 << 20;
  const int64_t first = request.page_token().empty() ? std::numeric_limits<int64_t>::max()
                                                     : NumberOf(request.page_token());
  if (first == 0) return BadInput("page_token: is not one that ListJobs returned");
  const int size = request.page_size() > 0 ? std::min(request.page_size(), 1000) : 100;

  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> stored, store_.UpTo(first, size + 1));
  v1::ListJobsResponse page;
  size_t bytes = 0;
  for (const v1::JobRecord& record : stored) {
    if (page.jobs_size() == size || bytes > kPageBytes) {
      page.set_next_page_token(record.job().id());
      break;
    }
    const auto live = unfinished_.find(NumberOf(record.job().id()));
    *page.add_jobs() = (live != unfinished_.end() ? live->second : record).job();
    bytes += record.ByteSizeLong();
  }
  return page;
}

absl::StatusOr<v1::Job> Cluster::Change(const std::string& id, void (Transition::*change)()) {
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
  const v1::JobState state = record.job().state();
  if (state == v1::JOB_STATE_CANCELLED && change == &Transition::Cancel) return record.job();
  if (job::HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has already ended: it is ", job::StateName(state)));
  }
  Transition transition(std::move(record));
  (transition.*change)();
  RETURN_IF_ERROR(Commit(transition));
  StartWhatFits();
  ASSIGN_OR_RETURN(record, Find(id));
  return record.job();
}

absl::StatusOr<v1::Job> Cluster::Cancel(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return Change(id, &Transition::Cancel);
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

Census Cluster::TakeCensus() {
  const std::scoped_lock lock(mutex_);
  Census census = {.now = options_.unix_seconds(), .nodes = roster_.List()};
  for (const auto& [id, record] : unfinished_) census.Count(record.job());
  std::erase_if(just_ended_,
                [&](const auto& entry) { return options_.now() - entry.first > kLingering; });
  for (const auto& [time, job] : just_ended_) census.Count(job);
  return census;
}

v1::ListNodesResponse Cluster::Nodes() {
  const std::scoped_lock lock(mutex_);
  return roster_.List();
}

absl::StatusOr<v1::WatchJobResponse> Cluster::Await(const v1::WatchJobRequest& request,
                                                    const v1::Job& seen, Duration timeout) {
  const int64_t id = NumberOf(request.id());
  const std::string seen_bytes = seen.SerializeAsString();
  std::unique_lock lock(mutex_);
  jobs_changed_.wait_for(lock, timeout, [&] {
    const auto entry = unfinished_.find(id);
    return closed_ || entry == unfinished_.end() ||
           entry->second.events() > request.after_sequence() ||
           entry->second.job().SerializeAsString() != seen_bytes;
  });
  if (closed_) return absl::UnavailableError("the coordinator is stopping");
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(request.id()));
  ASSIGN_OR_RETURN(const auto events, store_.Events(id, request.after_sequence()));
  v1::WatchJobResponse response;
  *response.mutable_job() = record.job();
  response.mutable_events()->Assign(events.begin(), events.end());
  return response;
}

absl::StatusOr<v1::HeartbeatResponse> Cluster::Heartbeat(const v1::HeartbeatRequest& request,
                                                         Duration timeout) {
  const v1::Node& node = request.node();
  if (node.id().empty() ||
      (node.role() != v1::NODE_ROLE_WORKER && node.role() != v1::NODE_ROLE_SERVER)) {
    return BadInput("node: needs an id and a role");
  }
  if (node.version() != kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it runs lockstep ", kVersion, ", and this node runs ", Quoted(node.version())));
  }
  std::unique_lock lock(mutex_);
  if (departed_.contains(node.id())) return absl::UnavailableError("the node has just left");
  if (roster_.Find(node.id()) == nullptr) Log(Describe(node), " joined");
  schedule_again_ |= roster_.Heard(node, request.leaving(), options_.now());
  for (const int64_t job : request.leaving() ? roster_.JobsOf(node.id()) : std::vector<int64_t>()) {
    Transition transition(unfinished_.at(job));
    transition.Withdraw(node.id(), Describe(node) + " is stopping");
    RETURN_IF_ERROR(Commit(transition));
  }
  StartWhatFits();
  tasks_changed_.wait_for(lock, std::min(timeout, options_.heartbeat_timeout / 4), [&] {
    return closed_ || roster_.RevisionOf(node.id()) != request.revision();
  });
  if (closed_) return absl::UnavailableError("the coordinator is stopping");
  v1::HeartbeatResponse response;
  response.set_revision(roster_.RevisionOf(node.id()));
  if (response.revision() == request.revision()) return response;
  for (const int64_t job : roster_.JobsOf(node.id())) {
    v1::Task& task = *response.add_tasks() = TaskFor(node.id(), unfinished_.at(job));
    task.set_heartbeat_timeout_seconds(Seconds(options_.heartbeat_timeout));
  }
  return response;
}

absl::Status Cluster::Report(const v1::TaskReport& report) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(report.job()));
  Transition transition(std::move(record));
  const bool ended = job::HasEnded(transition.record().job().state());
  transition.Report(report);
  if (ended) {
    for (const std::string& sha256 : transition.discarded()) Discard(sha256, transition.record());
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Commit(transition));
  StartWhatFits();
  return absl::OkStatus();
}

absl::Status Cluster::Drop(const std::string& node_id, std::string_view why) {
  const v1::Node* node = roster_.Find(node_id);
  if (node == nullptr) return absl::OkStatus();
  const std::string cause = absl::StrCat(Describe(*node), " ", why);
  for (const int64_t job : roster_.JobsOf(node_id)) {
    Transition transition(unfinished_.at(job));
    transition.Lose(node_id, cause);
    RETURN_IF_ERROR(Commit(transition));
  }
  Log(cause);
  roster_.Remove(node_id);
  schedule_again_ = true;
  return absl::OkStatus();
}

absl::Status Cluster::Leave(const std::string& node_id) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(Drop(node_id, "left"));
  departed_[node_id] = options_.now();
  StartWhatFits();
  return absl::OkStatus();
}

void Cluster::HangUp(const std::string& node_id) {
  const std::scoped_lock lock(mutex_);
  // After a pause of our own, it is we who were given up on.
  const Instant now = options_.now();
  if (closed_ || now - last_tick_ > options_.heartbeat_timeout / 2 ||
      now < last_own_pause_ + options_.heartbeat_timeout || roster_.Find(node_id) == nullptr) {
    return;
  }
  if (Drop(node_id, "died, or lost its connection").ok()) {
    departed_[node_id] = now;
    losses_.Increment();
  }
  StartWhatFits();
}

void Cluster::PauseWhatIsOutOfTime() {
  const double now = options_.unix_seconds();
  for (const auto& [id, record] : unfinished_) {
    if (record.deadline() == 0 || now < record.deadline() ||
        record.job().state() == v1::JOB_STATE_PAUSED) {
      continue;
    }
    Transition transition(record);
    transition.RunOutOfTime();
    Commit(transition).IgnoreError();
  }
}

void Cluster::Tick() {
  const std::scoped_lock lock(mutex_);
  const Instant now = options_.now();
  if (now - std::exchange(last_tick_, now) > options_.heartbeat_timeout / 2) {
    roster_.Forgive(now);
    last_own_pause_ = now;
  }
  std::erase_if(departed_, [&](const auto& entry) { return now - entry.second >= kMourning; });
  PauseWhatIsOutOfTime();
  for (const std::string& id : roster_.SilentSince(now - options_.heartbeat_timeout)) {
    // If that cannot be stored, the node stays, and the next tick tries again.
    if (Drop(id, "stopped sending heartbeats").ok()) losses_.Increment();
  }
  StartWhatFits();
}

void Cluster::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  jobs_changed_.notify_all();
  tasks_changed_.notify_all();
}

}  // namespace lockstep::coordinator
