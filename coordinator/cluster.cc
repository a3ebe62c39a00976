#include "coordinator/cluster.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/strings/numbers.h>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

constexpr int64_t kMaxUnfinishedJobs = 20'000;
constexpr int64_t kEventsInMessage = 1000;
// After an interruption, how long the queue waits for the job's other nodes to prove alive.
constexpr std::chrono::seconds kRollCall(1);

// 0 if the text is no job's id.
int64_t NumberOf(const std::string& id) {
  int64_t number = 0;
  return absl::SimpleAtoi(id, &number) && absl::StrCat(number) == id ? number : 0;
}

std::string Describe(const v1::Node& node) {
  return absl::StrCat(job::RoleName(node.role()), " ", Printable(node.name()));
}

}  // namespace

Cluster::Cluster(JobStore store, telemetry::Metrics& metrics, Options options)
    : options_(std::move(options)),
      job_gauges_(metrics.NewGauges("coordinator_jobs", "Unfinished jobs.")),
      node_gauges_(metrics.NewGauges("coordinator_nodes", "Live workers and servers.")),
      submissions_(metrics.NewCounter("coordinator_submissions_total", "Jobs accepted.")),
      interruptions_(metrics.NewCounter("coordinator_interruptions_total",
                                        "Times that a running job went back to the queue.")),
      store_(std::move(store)),
      last_tick_(options_.now()) {}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Open(JobStore store, telemetry::Metrics& metrics,
                                                       Options options) {
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> records, store.Unfinished());
  std::unique_ptr<Cluster> cluster(new Cluster(std::move(store), metrics, std::move(options)));
  for (const v1::JobRecord& record : records) {
    const int64_t id = NumberOf(record.job().id());
    cluster->unfinished_[id] = record;
    cluster->roster_.Assign(id, record, cluster->last_tick_);
  }
  cluster->Tick();
  return cluster;
}

absl::StatusOr<v1::JobRecord> Cluster::Find(const std::string& id) const {
  const int64_t number = NumberOf(id);
  if (const auto entry = unfinished_.find(number); entry != unfinished_.end()) return entry->second;
  ASSIGN_OR_RETURN(const std::vector<v1::JobRecord> found, store_.UpTo(number, 1));
  if (!found.empty() && found[0].job().id() == id) return found[0];
  return absl::NotFoundError("there is no job " + Quoted(id));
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
  if (moved || !transition.events().empty()) {
    RETURN_IF_ERROR(store_.Save(id, next, transition.events()));
  }
  if (moved) {
    const bool interrupted = state == v1::JOB_STATE_QUEUED && next.job().started_at() > 0;
    if (interrupted) {
      interruptions_.Increment();
      last_interruption_ = options_.now();
    }
    Log("job ", id, ": ", job::StateName(state), next.job().has_failure() ? ": " : "",
        next.job().failure().message());
    roster_.Release(id, before, interrupted);
    roster_.Assign(id, next, options_.now());
    schedule_again_ = true;
    tasks_changed_.notify_all();
  }
  if (job::HasEnded(state)) {
    unfinished_.erase(id);
  } else {
    unfinished_[id] = next;
  }
  jobs_changed_.notify_all();
  return absl::OkStatus();
}

void Cluster::StartWhatFits() {
  if (!schedule_again_) return;
  if (roster_.any_in_doubt() && options_.now() < last_interruption_ + kRollCall) return;
  std::vector<v1::JobRecord*> queued;
  std::vector<const v1::JobSpec*> specs;
  for (auto& [id, record] : unfinished_) {
    if (record.job().state() != v1::JOB_STATE_QUEUED) continue;
    queued.push_back(&record);
    specs.push_back(&record.job().spec());
  }
  const std::vector<Verdict> verdicts = Schedule(specs, roster_.capacity());
  for (size_t i = 0; i < queued.size(); ++i) {
    const Verdict& verdict = verdicts[i];
    if (verdict.workers == 0) {
      queued[i]->mutable_job()->set_waiting_for(verdict.why);
      continue;
    }
    Transition transition(*queued[i]);
    transition.Start(roster_.Choose(v1::NODE_ROLE_WORKER, verdict.workers),
                     roster_.Choose(v1::NODE_ROLE_SERVER, verdict.servers));
    if (!verdict.why.empty()) transition.Note(verdict.why);
    if (const absl::Status stored = Commit(transition); !stored.ok()) {
      queued[i]->mutable_job()->set_waiting_for(
          Printable(absl::StrCat("room on disk: ", stored.message())));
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
    v1::JobRecord record;
    record.set_request_id(request.request_id());
    record.set_start_weights_sha256(request.start_weights_sha256());
    v1::Job& job = *record.mutable_job();
    job.set_id(absl::StrCat(id));
    *job.mutable_spec() = request.spec();
    job.set_state(v1::JOB_STATE_QUEUED);
    job.set_submitted_at(UnixSeconds());
    // Counting on from the time keeps this job apart from one with the same id that nodes may still
    // be running for a coordinator whose state was lost.
    record.set_generation(static_cast<int64_t>(job.submitted_at() * 1e6));
    RETURN_IF_ERROR(Commit(Transition(std::move(record))));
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

absl::StatusOr<v1::Job> Cluster::Cancel(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::JobRecord record, Find(id));
  const v1::JobState state = record.job().state();
  if (state == v1::JOB_STATE_CANCELLED) return record.job();
  if (job::HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has already ended: it is ", job::StateName(state)));
  }
  Transition transition(record);
  transition.Cancel();
  RETURN_IF_ERROR(Commit(transition));
  StartWhatFits();
  return transition.record().job();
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
  ASSIGN_OR_RETURN(const auto events,
                   store_.Events(id, request.after_sequence(), kEventsInMessage));
  v1::WatchJobResponse response;
  *response.mutable_job() = record.job();
  response.mutable_events()->Assign(events.begin(), events.end());
  return response;
}

v1::Task Cluster::TaskFor(const std::string& node_id, const v1::JobRecord& record) const {
  v1::Task task;
  task.set_job(record.job().id());
  task.set_generation(record.generation());
  *task.mutable_spec() = record.job().spec();
  task.set_start_weights_sha256(record.start_weights_sha256());
  task.set_workers(record.workers_size());
  for (const v1::Node& server : record.servers()) task.add_server_addresses(server.address());
  for (const auto* nodes : {&record.workers(), &record.servers()}) {
    const auto own = std::ranges::find(*nodes, node_id, &v1::Node::id);
    if (own != nodes->end()) task.set_rank(static_cast<int32_t>(own - nodes->begin()));
  }
  return task;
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
  if (roster_.Find(node.id()) == nullptr) Log(Describe(node), " joined");
  schedule_again_ |= roster_.Heard(node, request.revision(), options_.now());
  StartWhatFits();
  tasks_changed_.wait_for(lock, std::min(timeout, options_.heartbeat_timeout / 4), [&] {
    return closed_ || roster_.RevisionOf(node.id()) != request.revision();
  });
  if (closed_) return absl::UnavailableError("the coordinator is stopping");
  v1::HeartbeatResponse response;
  response.set_revision(roster_.RevisionOf(node.id()));
  for (const auto& [job, generation] : roster_.JobsOf(node.id())) {
    *response.add_tasks() = TaskFor(node.id(), unfinished_.at(job));
  }
  return response;
}

absl::Status Cluster::Report(const v1::TaskReport& report) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(report.job()));
  if (job::HasEnded(record.job().state())) return absl::OkStatus();
  Transition transition(std::move(record));
  transition.Report(report);
  RETURN_IF_ERROR(Commit(transition));
  StartWhatFits();
  return absl::OkStatus();
}

absl::Status Cluster::Drop(const std::string& node_id, std::string_view why) {
  const v1::Node* node = roster_.Find(node_id);
  if (node == nullptr) return absl::OkStatus();
  const std::string cause = absl::StrCat(Describe(*node), " ", why);
  for (const auto& [job, generation] : roster_.JobsOf(node_id)) {
    Transition transition(unfinished_.at(job));
    transition.Interrupt(cause);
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
  StartWhatFits();
  return absl::OkStatus();
}

void Cluster::Tick() {
  const std::scoped_lock lock(mutex_);
  const Instant now = options_.now();
  if (now - std::exchange(last_tick_, now) > options_.heartbeat_timeout / 2) roster_.Forgive(now);
  for (const std::string& id : roster_.SilentSince(now - options_.heartbeat_timeout)) {
    // If that cannot be stored, the node stays, and the next tick tries again.
    Drop(id, "stopped sending heartbeats").IgnoreError();
  }
  StartWhatFits();
  UpdateGauges();
}

void Cluster::UpdateGauges() {
  for (const v1::JobState state : {v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING}) {
    const auto count = std::ranges::count_if(
        unfinished_, [&](const auto& entry) { return entry.second.job().state() == state; });
    job_gauges_.Add({{"state", job::StateName(state)}}).Set(static_cast<double>(count));
  }
  const Capacity capacity = roster_.capacity();
  node_gauges_.Add({{"role", "worker"}}).Set(static_cast<double>(capacity.workers));
  node_gauges_.Add({{"role", "server"}}).Set(static_cast<double>(capacity.servers));
}

void Cluster::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  jobs_changed_.notify_all();
  tasks_changed_.notify_all();
}

}  // namespace lockstep::coordinator
