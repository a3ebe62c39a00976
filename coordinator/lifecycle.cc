#include "coordinator/lifecycle.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/strings/str_join.h>

#include "base/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "coordinator/pending_checkpoints.h"
#include "coordinator/traits.h"
#include "history/curve.h"
#include "job/checkpoint_parts.h"
#include "job/recipe.h"
#include "job/retention.h"
#include "job/sharing.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

using Members = google::protobuf::RepeatedPtrField<v1::Member>;

// Without getting further, a job fails at its fifth crash or stall, or its twentieth replay for a
// lost machine, which is less likely to be its fault.
constexpr int kRetryBudget = 20;
constexpr int kCrash = 4;
constexpr int kReplay = 1;
constexpr int kMaxFalseStarts = 3;

v1::Member* WithTicket(Members& members, int64_t ticket) {
  const auto found = std::ranges::find(members, ticket, &v1::Member::ticket);
  return found == members.end() ? nullptr : &*found;
}

bool Includes(const Members& members, const std::string& node_id) {
  return std::ranges::any_of(members, [&](const auto& m) { return m.node().id() == node_id; });
}

bool Remove(Members& members, const std::string& node_id) {
  return erase_if(members, [&](const v1::Member& m) { return m.node().id() == node_id; }) > 0;
}

bool IsGettingReady(const v1::Member& candidate) {
  return candidate.traits().empty() && !candidate.has_failure();
}

std::string WithWorkerName(const v1::Node& node, const std::string& cause) {
  return Printable(absl::StrCat(cause, " (worker ", node.name(), ")"));
}

void AddMachine(const v1::Node& node, v1::Job& job) {
  const std::string host = Printable(node.machine());
  if (job.machines_size() < 256 && std::ranges::count(job.machines(), host) == 0)
    job.add_machines(host);
}

// Where it would resume from, if it lost all its workers.
int64_t SavedSteps(const v1::Job& job) {
  return job.checkpoints().empty() ? job.provenance().resumed_from_step()
                                   : job.checkpoints().rbegin()->steps();
}

// Workers can differ in their files, so a fault in the data says whose they are.
v1::Failure Attributed(v1::Failure failure, const v1::Node& node) {
  const std::string& text = failure.message();
  failure.set_message(text.starts_with("data.") ? WithWorkerName(node, text) : Printable(text));
  return failure;
}

}  // namespace

int64_t Transition::NextSerial() {
  worth_storing_ = true;
  record_.set_serial(record_.serial() + 1);
  return record_.serial();
}

void Transition::Add(v1::JobEvent event) {
  worth_storing_ = true;
  record_.set_events(record_.events() + 1);
  event.set_sequence(record_.events());
  if (event.time() == 0) event.set_time(UnixSeconds());
  news_.events.push_back(std::move(event));
}

void Transition::Note(const std::string& text) {
  v1::JobEvent event;
  event.set_note(Printable(text));
  Add(std::move(event));
}

void Transition::OrderTrace(int64_t start_step, int64_t steps) {
  v1::TraceOrder& order = *record_.mutable_trace();
  order.set_serial(NextSerial());
  order.set_start_step(start_step);
  order.set_steps(steps);
  job().set_tracing(true);
  if (!record_.members().empty()) NewGeneration();
}

void Transition::Start(const Decision& decision, double now) {
  Grow(decision.workers);
  for (const v1::Node* server : decision.servers) *record_.add_servers() = *server;
  record_.set_device_kind(decision.device_kind);
  record_.set_backfilled(decision.backfilled);
  record_.set_server_ticket(NextSerial());
  job().set_state(v1::JOB_STATE_RUNNING);
  job().set_state_since(now);
  job().clear_waiting_for();
  job().set_workers(record_.candidates_size());
  job().set_servers(record_.servers_size());
  if (job().started_at() == 0) job().set_started_at(now);
  if (job().spec().has_max_seconds() && record_.deadline() == 0) {
    record_.set_deadline(now + job().spec().max_seconds());
  }
}

void Transition::Grow(const Nodes& workers) {
  for (const v1::Node* node : workers) {
    v1::Member& candidate = *record_.add_candidates();
    *candidate.mutable_node() = *node;
    candidate.set_ticket(NextSerial());
  }
}

void Transition::Report(const v1::TaskReport& report) {
  if (v1::Member* candidate = WithTicket(*record_.mutable_candidates(), report.ticket())) {
    RecordReport(report, *candidate);
    HandleCandidateReport(report, *candidate);
  } else if (v1::Member* member = WithTicket(*record_.mutable_members(), report.ticket())) {
    RecordReport(report, *member);
    HandleMemberReport(report, v1::Node(member->node()));
    if (record_.has_held_outcome() &&
        !PendingCheckpoints(record_, discarded_).AwaitsPartOf(record_.generation()))
      FinishGeneration(v1::TaskReport(record_.held_outcome()));
  } else {
    for (const v1::Checkpoint& stale : report.checkpoints()) Discard(stale);
    if (!report.trace_sha256().empty()) discarded_.push_back(report.trace_sha256());
  }
}

void Transition::Discard(const v1::Checkpoint& checkpoint) {
  std::ranges::move(job::FilesOf(checkpoint), std::back_inserter(discarded_));
}

void Transition::TakeMetrics(const v1::TaskReport& report) {
  history::Append(report.curve(), record_.curve_end(), std::numeric_limits<uint32_t>::max(),
                  news_.curve);
  if (!news_.curve.steps().empty()) record_.set_curve_end(*news_.curve.steps().rbegin());
  news_.details = report.details();
  worth_storing_ |= !news_.curve.steps().empty() || report.has_details();
  if (!report.details().has_profile()) return;
  if (!job().trace_sha256().empty()) discarded_.push_back(job().trace_sha256());
  job().set_trace_sha256(report.trace_sha256());
  if (!record_.has_trace() || report.trace_serial() != record_.trace().serial()) return;
  record_.clear_trace();
  job().set_tracing(false);
  const v1::Profile& profile = report.details().profile();
  Note(absl::StrCat("traced steps ", WithCommas(profile.first_step()), " to ",
                    WithCommas(profile.last_step()),
                    profile.cut_short() ? ", which is all that fits" : ""));
}

void Transition::RecordReport(const v1::TaskReport& report, v1::Member& sender) {
  // Every worker has the same metrics, so one speaks for all.
  if (report.has_progress() && report.rank() == 0 && report.generation() == record_.generation()) {
    *job().mutable_progress() = report.progress();
  }
  for (v1::JobEvent event : report.events()) {
    if (event.sequence() <= sender.events()) continue;
    sender.set_events(event.sequence());
    event.set_worker(Printable(sender.node().name()));
    Add(std::move(event));
  }
  TakeMetrics(report);
  for (const v1::Checkpoint& reported : report.checkpoints()) {
    worth_storing_ = true;
    std::optional<v1::Checkpoint> checkpoint =
        PendingCheckpoints(record_, discarded_).Add(reported, report);
    if (!checkpoint) continue;
    checkpoint->set_saved_at(UnixSeconds());
    job().clear_checkpoint_error();
    for (const v1::Checkpoint& old :
         job::Retain(job().spec().checkpoint(), *checkpoint, *job().mutable_checkpoints())) {
      Discard(old);
    }
  }
  if (report.checkpoint_error().empty()) return;
  if (job().checkpoint_error().empty()) Note("warning: " + report.checkpoint_error());
  job().set_checkpoint_error(Printable(report.checkpoint_error()));
  worth_storing_ = true;
}

void Transition::HandleCandidateReport(const v1::TaskReport& report, v1::Member& candidate) {
  const v1::Node node = candidate.node();
  auto& false_starts = *record_.mutable_false_starts();
  if (report.outcome() == v1::OUTCOME_INTERRUPTED) {
    const std::string cause = WithWorkerName(node, report.failure().message());
    if (++false_starts[node.id()] < kMaxFalseStarts) return Lose(node.id(), cause);
    candidate.mutable_failure()->set_message(absl::StrCat(
        "interrupted ", kMaxFalseStarts, " times before it was ready; the last time, ", cause));
  } else if (report.outcome() == v1::OUTCOME_FAILED) {
    *candidate.mutable_failure() = Attributed(report.failure(), node);
  } else if (!report.traits().empty()) {
    *candidate.mutable_traits() = report.traits();
    *candidate.mutable_provenance() = report.provenance();
  } else {
    return;
  }
  false_starts.erase(node.id());
  worth_storing_ = true;
  AdmitCandidates();
}

void Transition::HandleMemberReport(const v1::TaskReport& report, const v1::Node& node) {
  const bool current = report.generation() == record_.generation();
  const std::string cause = WithWorkerName(node, report.failure().message());
  switch (report.outcome()) {
    case v1::OUTCOME_SUCCEEDED:
      return FinishGeneration(report);
    case v1::OUTCOME_FAILED:
      if (report.progress().steps() > job().progress().steps()) {
        *job().mutable_progress() = report.progress();
      }
      return Fail(Attributed(report.failure(), node));
    case v1::OUTCOME_INTERRUPTED:
      // One fault may crash all the trainers of a generation, and counts once.
      return ContinueWithout(node.id(), cause, current ? kCrash : 0);
    case v1::OUTCOME_STALLED:
      if (!current) return;
      Note("interrupted: " + cause);
      if (!ChargeRetryBudget(kCrash, cause)) return;
      return job::SlicesOptimizer(job().spec()) ? Requeue() : NewGeneration();
    case v1::OUTCOME_SAVED:
      if (current) FinishGeneration(report);
      return;
    case v1::OUTCOME_DISAGREED:
      return HandleDisagreement(report.disagreement());
    default:
      return;
  }
}

void Transition::FinishGeneration(const v1::TaskReport& report) {
  if (PendingCheckpoints(record_, discarded_).AwaitsPartOf(report.generation())) {
    // A later generation saves again, and then ends again.
    if (report.generation() != record_.generation()) return;
    v1::TaskReport& held = *record_.mutable_held_outcome();
    held.set_generation(report.generation());
    held.set_outcome(report.outcome());
    held.set_weights_sha256(report.weights_sha256());
    if (report.has_progress()) *held.mutable_progress() = report.progress();
    worth_storing_ = true;
    return;
  }
  if (report.outcome() == v1::OUTCOME_SAVED) return Leave(record_.after_saving());
  if (report.has_progress()) *job().mutable_progress() = report.progress();
  job().set_weights_sha256(report.weights_sha256());
  Leave(v1::JOB_STATE_SUCCEEDED);
}

void Transition::HandleDisagreement(const v1::Disagreement& disagreement) {
  std::vector<std::string> names;
  for (const int64_t ticket : disagreement.tickets()) {
    const v1::Member* member = WithTicket(*record_.mutable_members(), ticket);
    if (member == nullptr) continue;
    names.push_back(member->node().name());
    if (disagreement.settled()) faulty_.push_back(member->node().id());
  }
  const std::string who =
      absl::StrCat(names.size() == 1 ? "worker " : "workers ", absl::StrJoin(names, " and "));
  const std::string cause = disagreement.settled()
                                ? absl::StrCat(names.empty() ? "a worker that has left" : who,
                                               " got ", disagreement.subject(), " wrong")
                                : absl::StrCat(who, " disagree on ", disagreement.subject(),
                                               ", and no third computation can say who is wrong");
  interrupted_ = true;
  job().set_recoveries(job().recoveries() + 1);
  Note(absl::StrCat("warning: ", cause, faulty_.empty() ? "" : "; set aside"));
  const bool survives = ChargeRetryBudget(kCrash, cause);
  RollBack();
  if (!survives) return;
  Leave(std::max(disagreement.settled() ? v1::JOB_STATE_QUEUED : v1::JOB_STATE_PAUSED,
                 record_.after_saving()));
  if (disagreement.settled() || job().state() != v1::JOB_STATE_PAUSED) return;
  job().set_awaits_inspection(true);
  job().set_waiting_for("a look at its workers, and then " + job().waiting_for());
}

// Every checkpoint is checked before it is taken, but nothing after the last can be trusted.
void Transition::RollBack() {
  const int64_t steps = SavedSteps(job());
  job().add_rollbacks(steps);
  news_.kept_steps = steps;
  record_.set_curve_end(std::min(record_.curve_end(), steps));
  v1::Progress progress;
  progress.set_steps(steps);
  progress.set_total_steps(job().progress().total_steps());
  progress.set_total_epochs(job().progress().total_epochs());
  progress.set_device(job().progress().device());
  *job().mutable_progress() = progress;
}

void Transition::Refuse(const v1::Node& node, const std::string& why) {
  // Nodes come and go, and one that is forgotten is only tried again.
  if (record_.refusals_size() >= 8192) record_.clear_refusals();
  const std::string text =
      Printable(absl::StrCat("worker ", node.name(), " cannot take part: ", why));
  (*record_.mutable_refusals())[node.id()] = text;
  Note(text);
  Remove(*record_.mutable_candidates(), node.id());
}

void Transition::StartWithoutStragglers() {
  Note("not waiting any longer for workers that are still getting ready");
  AdmitCandidates(/*all=*/false);
}

void Transition::RefuseStragglers() {
  for (v1::Member& candidate : *record_.mutable_candidates()) {
    if (!IsGettingReady(candidate)) continue;
    candidate.mutable_failure()->set_message(
        WithWorkerName(candidate.node(), "getting ready has taken hours; can it read the data?"));
  }
  AdmitCandidates();
}

void Transition::AdmitCandidates(bool all) {
  const Members candidates = record_.candidates();
  const bool starting = record_.members().empty();
  if (starting && all && std::ranges::any_of(candidates, IsGettingReady)) return;

  const int64_t fewest = job::FewestWorkers(job().spec());
  const auto failed = std::ranges::find_if(candidates, &v1::Member::has_failure);
  if (failed != candidates.end() && record_.traits().empty() && job().checkpoints().empty() &&
      candidates.size() - std::ranges::count_if(candidates, &v1::Member::has_failure) < fewest) {
    return Fail(failed->failure());
  }
  const Traits wanted = record_.traits().empty() ? MostCommonTraits(candidates) : record_.traits();
  std::vector<v1::Member> admitted;
  for (const v1::Member& candidate : candidates) {
    if (IsGettingReady(candidate)) continue;
    const std::string why = candidate.has_failure()
                                ? candidate.failure().message()
                                : WhyNotMix(job().spec(), wanted, candidate.traits());
    if (why.empty()) admitted.push_back(candidate);
    if (!why.empty()) Refuse(candidate.node(), why);
  }
  if (starting && std::ssize(admitted) < fewest) return Leave(v1::JOB_STATE_QUEUED);
  if (admitted.empty()) return;
  if (!starting && job::SlicesOptimizer(job().spec())) {
    Note(absl::StrCat("saving, to share the optimizer with worker ", admitted[0].node().name()));
    return SaveThen(v1::JOB_STATE_QUEUED);
  }

  *record_.mutable_traits() = wanted;
  if (wanted.contains("data")) job().set_data_fingerprint(wanted.at("data"));
  for (const v1::Member& candidate : admitted) {
    Remove(*record_.mutable_candidates(), candidate.node().id());
    v1::Member& member = *record_.add_members() = candidate;
    AddMachine(member.node(), job());
    member.clear_traits();
    member.clear_provenance();
    if (!starting) Note(absl::StrCat("worker ", member.node().name(), " joined"));
  }
  NewGeneration();
  if (starting) Announce(admitted[0]);
}

void Transition::Announce(const v1::Member& first) {
  const v1::Provenance known = std::exchange(*job().mutable_provenance(), first.provenance());
  const v1::Provenance& provenance = first.provenance();
  for (int i = known.changes_size(); i < provenance.changes_size(); ++i) {
    Note("changed " + provenance.changes(i));
  }
  if (provenance.guarantee_lost() != known.guarantee_lost()) {
    Note("warning: the weights cannot be reproduced, since " + provenance.guarantee_lost());
  }
  const int64_t from = SavedSteps(job());
  std::string how = job().progress().steps() > 0 ? "replaying from the start" : "started";
  if (from > 0) how = "resuming from step " + WithCommas(from);
  Note(absl::StrCat(
      how, " on ", Count(job().workers(), "worker"),
      job().servers() == 0 ? "" : " and " + Count(job().servers(), "parameter server")));
}

void Transition::NewGeneration() {
  record_.set_generation(NextSerial());
  record_.clear_held_outcome();
  job().set_workers(record_.members_size());
}

void Transition::Requeue() { Leave(std::max(v1::JOB_STATE_QUEUED, record_.after_saving())); }

bool Transition::ChargeRetryBudget(int weight, const std::string& cause) {
  const int64_t reached = job().progress().steps();
  record_.set_retries(weight + (reached > record_.furthest_step() ? 0 : record_.retries()));
  record_.set_furthest_step(std::max(reached, record_.furthest_step()));
  if (record_.retries() < kRetryBudget) return true;
  v1::Failure failure;
  failure.set_message(
      Printable("interrupted again and again without getting further; the last time, " + cause));
  Fail(std::move(failure));
  return false;
}

void Transition::ContinueWithout(const std::string& node_id, const std::string& cause, int weight) {
  interrupted_ = true;
  job().set_recoveries(job().recoveries() + 1);
  Note("interrupted: " + cause);
  const bool state_lost = !Remove(*record_.mutable_members(), node_id) ||
                          record_.members().empty() || job::SlicesOptimizer(job().spec());
  if (!ChargeRetryBudget(std::max(weight, state_lost ? kReplay : 0), cause)) return;
  if (state_lost) return Requeue();
  NewGeneration();
  if (record_.members_size() < job::FewestWorkers(job().spec())) SaveThen(v1::JOB_STATE_QUEUED);
}

void Transition::Lose(const std::string& node_id, const std::string& cause) {
  if (Remove(*record_.mutable_candidates(), node_id)) {
    Note(cause);
    AdmitCandidates();
  } else if (record_.members().empty()) {
    Note(cause);
    Leave(v1::JOB_STATE_QUEUED);
  } else {
    ContinueWithout(node_id, cause, 0);
  }
}

void Transition::Withdraw(const std::string& node_id, const std::string& cause) {
  // Another's withdrawal may just have ended it.
  if (job().state() != v1::JOB_STATE_RUNNING) return;
  if (record_.members().empty() || Includes(record_.candidates(), node_id)) {
    return Lose(node_id, cause);
  }
  if (record_.after_saving() != v1::JOB_STATE_UNSPECIFIED) return;
  Note(cause);
  const bool others_suffice = record_.members_size() > job::FewestWorkers(job().spec()) &&
                              !job::SlicesOptimizer(job().spec());
  if (others_suffice && Remove(*record_.mutable_members(), node_id)) return NewGeneration();
  SaveThen(v1::JOB_STATE_QUEUED);
}

void Transition::SaveThen(v1::JobState next) {
  if (record_.members().empty()) return Leave(next);
  if (record_.after_saving() == v1::JOB_STATE_UNSPECIFIED) NewGeneration();
  record_.clear_candidates();
  record_.set_after_saving(std::max(next, record_.after_saving()));
  worth_storing_ = true;
}

void Transition::GiveUpSaving() {
  Note("warning: saving takes too long, so the steps since the last checkpoint are given up");
  Leave(record_.after_saving());
}

void Transition::Preempt(const std::string& cause) {
  Note("pre-empted, " + cause);
  SaveThen(v1::JOB_STATE_QUEUED);
}

void Transition::SetPriority(int priority) {
  job().mutable_spec()->set_priority(priority);
  Note(absl::StrCat("the priority is now ", priority));
}

void Transition::Pause() { SaveThen(v1::JOB_STATE_PAUSED); }

void Transition::RunOutOfTime() {
  Note(absl::StrCat("max_seconds, ", job().spec().max_seconds(), ", have passed"));
  job().set_out_of_time(true);
  record_.clear_deadline();
  Pause();
}

void Transition::Resume() {
  if (job().state() == v1::JOB_STATE_RUNNING) {
    if (record_.after_saving() != v1::JOB_STATE_PAUSED) return;
    record_.set_after_saving(v1::JOB_STATE_QUEUED);
  } else if (job().state() == v1::JOB_STATE_PAUSED) {
    Leave(v1::JOB_STATE_QUEUED);
    // It may go on wherever there is room now. The provenance says what that costs.
    record_.clear_traits();
    record_.clear_refusals();
  } else {
    return;
  }
  job().clear_out_of_time();
  record_.clear_deadline();
  Note("resumed");
}

void Transition::Cancel(bool now) {
  now ? Leave(v1::JOB_STATE_CANCELLED) : SaveThen(v1::JOB_STATE_CANCELLED);
}

void Transition::Prune(int epoch) {
  if (job().trial().pruned()) return;
  job().mutable_trial()->set_pruned(true);
  Note(absl::StrCat("pruned by sweep ", job().trial().sweep(), " after epoch ", epoch));
  Cancel(/*now=*/false);
}

void Transition::Fail(v1::Failure failure) {
  *job().mutable_failure() = std::move(failure);
  Leave(v1::JOB_STATE_FAILED);
}

void Transition::Leave(v1::JobState next) {
  if (next == v1::JOB_STATE_PAUSED && job().state() != next) {
    Note(job().checkpoints().empty() ? "paused, with no checkpoint"
                                     : "paused, with a checkpoint of step " +
                                           WithCommas(job().checkpoints().rbegin()->steps()));
  }
  worth_storing_ = true;
  if (job().state() != next) job().set_state_since(UnixSeconds());
  job().set_state(next);
  if (next != v1::JOB_STATE_PAUSED) job().clear_awaits_inspection();
  job().set_waiting_for(next == v1::JOB_STATE_PAUSED ? "lockstep resume " + job().id() : "");
  if (next > v1::JOB_STATE_PAUSED) {
    job().set_finished_at(UnixSeconds());
    job().clear_out_of_time();
    if (job().tracing() && next == v1::JOB_STATE_SUCCEEDED)
      Note("warning: the job ended before its trace began");
    job().clear_tracing();
  }
  record_.clear_members();
  record_.clear_candidates();
  record_.clear_servers();
  record_.clear_generation();
  record_.clear_after_saving();
  record_.clear_held_outcome();
  PendingCheckpoints(record_, discarded_).Clear();
}

}  // namespace lockstep::coordinator
