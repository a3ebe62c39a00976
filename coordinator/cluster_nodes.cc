// The half of Cluster that workers and servers call.

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "coordinator/cluster.h"
#include "job/state.h"

namespace lockstep::coordinator {

using history::NumberOf;

absl::Status Cluster::Vacate(const std::string& node_id) {
  const std::string_view why = roster_.WhyVacate(node_id);
  for (const int64_t job : why.empty() ? std::vector<int64_t>() : roster_.JobsOf(node_id)) {
    Transition transition(unfinished_.at(job));
    transition.Withdraw(node_id, absl::StrCat(Describe(*roster_.Find(node_id)), " is ", why));
    RETURN_IF_ERROR(Commit(transition));
  }
  return absl::OkStatus();
}

absl::Status Cluster::SetAside(const std::string& node_id) {
  const v1::Node* node = roster_.Find(node_id);
  if (node == nullptr) return absl::OkStatus();
  Warn(Describe(*node), " computes wrongly, and is set aside until `lockstep drain --undo`");
  roster_.QuarantineIndefinitely(node_id);
  // A drain moves its other jobs away, and outlasts this coordinator.
  RETURN_IF_ERROR(SetDrained(node_id, true));
  return Vacate(node_id);
}

absl::Status Cluster::Undrain(const std::string& node_id) {
  roster_.ClearQuarantine(node_id);
  return SetDrained(node_id, false);
}

absl::Status Cluster::SetDrained(const std::string& node_id, bool drained) {
  v1::MarkNodesRequest request;
  request.set_target(roster_.Find(node_id)->name());
  request.set_drained(drained);
  ASSIGN_OR_RETURN(const v1::NodeMark own, roster_.UpdatedMark(request));
  RETURN_IF_ERROR(store_.SaveMark(own));
  roster_.SetMark(own);
  return absl::OkStatus();
}

absl::StatusOr<v1::MarkNodesResponse> Cluster::Mark(const v1::MarkNodesRequest& request) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const v1::NodeMark mark, roster_.UpdatedMark(request));
  RETURN_IF_ERROR(store_.SaveMark(mark));
  schedule_again_ = true;
  const std::vector<std::string> ids = roster_.SetMark(mark);
  for (const std::string& id : ids) {
    if (request.has_drained() && !request.drained()) {
      RETURN_IF_ERROR(Undrain(id));
    }
    RETURN_IF_ERROR(Vacate(id));
  }
  StartWhatFits();
  v1::MarkNodesResponse response;
  for (const std::string& id : ids) *response.add_nodes() = roster_.StatusOf(id);
  return response;
}

absl::Status Cluster::RegisterHeartbeat(const v1::HeartbeatRequest& request) {
  const v1::Node& node = request.node();
  if (node.id().empty() ||
      (node.role() != v1::NODE_ROLE_WORKER && node.role() != v1::NODE_ROLE_SERVER)) {
    return BadInput("node: needs an id and a role");
  }
  if (node.version() != kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it runs lockstep ", kVersion, ", and this node runs ", Quoted(node.version())));
  }
  if (departed_.contains(node.id())) return absl::UnavailableError("the node has just left");
  if (roster_.Find(node.id()) == nullptr) Log(Describe(node), " joined");
  schedule_again_ |= roster_.RecordHeartbeat(node, request.leaving(), options_.now());
  roster_.SetUsage(node.id(), request.usage());
  RETURN_IF_ERROR(Vacate(node.id()));
  StartWhatFits();
  return absl::OkStatus();
}

void Cluster::Heartbeat(const v1::HeartbeatRequest& request, Reply reply) {
  const std::string& id = request.node().id();
  const std::scoped_lock lock(mutex_);
  AnswerHeartbeat(id, /*force=*/true);
  if (absl::Status heard = RegisterHeartbeat(request); !heard.ok()) return reply(std::move(heard));
  const Duration wait =
      std::min<Duration>(std::chrono::milliseconds(900), options_.heartbeat_timeout / 5);
  pending_heartbeats_[id] = {request.revision(), options_.now() + wait, std::move(reply)};
  AnswerHeartbeat(id, /*force=*/closed_);
}

void Cluster::AnswerHeartbeat(const std::string& node_id, bool force) {
  const auto held = pending_heartbeats_.find(node_id);
  if (held == pending_heartbeats_.end()) return;
  v1::HeartbeatResponse response;
  response.set_revision(roster_.RevisionOf(node_id));
  const bool news = response.revision() != held->second.revision;
  if (!news && !force) return;
  for (const int64_t job : news ? roster_.JobsOf(node_id) : std::vector<int64_t>()) {
    v1::Task& task = *response.add_tasks() = TaskFor(node_id, unfinished_.at(job));
    task.set_heartbeat_timeout_seconds(Seconds(options_.heartbeat_timeout));
    task.set_requires_tls(options_.requires_tls);
  }
  const Reply reply = std::move(pending_heartbeats_.extract(held).mapped().reply);
  closed_ ? reply(absl::UnavailableError("the coordinator is stopping"))
          : reply(std::move(response));
}

void Cluster::UpdateSlotHealth(const v1::JobRecord& record, const v1::TaskReport& report) {
  for (const auto* members : {&record.members(), &record.candidates()}) {
    const auto sender = std::ranges::find(*members, report.ticket(), &v1::Member::ticket);
    if (sender == members->end()) continue;
    if (report.outcome() == v1::OUTCOME_SUCCEEDED) {
      for (const v1::Member& member : *members) roster_.ClearQuarantine(member.node().id());
    } else if (report.outcome() == v1::OUTCOME_INTERRUPTED &&
               roster_.NoteCrash(sender->node().id(), NumberOf(report.job()), options_.now())) {
      Warn(Describe(sender->node()), " keeps failing, and is set aside for ten minutes");
    }
  }
}

absl::Status Cluster::Report(const v1::TaskReport& report) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(v1::JobRecord record, Find(report.job()));
  UpdateSlotHealth(record, report);
  Transition transition(std::move(record));
  const bool ended = job::HasEnded(transition.record().job().state());
  transition.Report(report);
  if (ended) {
    for (const std::string& sha256 : transition.discarded()) collector_.Discard(sha256);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Commit(transition));
  for (const std::string& node_id : transition.faulty()) RETURN_IF_ERROR(SetAside(node_id));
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

}  // namespace lockstep::coordinator
