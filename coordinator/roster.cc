#include "coordinator/roster.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "job/labels.h"
#include "job/retention.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

struct Part {
  const v1::Node* node;
  int64_t ticket;
  int64_t generation;
  int rank;

  bool operator==(const Part& other) const {
    return node->id() == other.node->id() && ticket == other.ticket &&
           generation == other.generation;
  }
};

bool IsTarget(const std::string& target, const v1::Node& node) {
  return target == node.machine() || target == node.name();
}

// It goes last, in place of any of its name.
void SetLabel(const std::string& label, google::protobuf::RepeatedPtrField<std::string>& labels) {
  const auto gone = std::ranges::remove(labels, job::LabelName(label), job::LabelName);
  labels.erase(gone.begin(), gone.end());
  *labels.Add() = label;
}

std::vector<Part> PartsOf(const v1::JobRecord& record) {
  std::vector<Part> parts;
  int rank = 0;
  for (const v1::Member& member : record.members()) {
    parts.push_back({&member.node(), member.ticket(), record.generation(), rank++});
  }
  for (const v1::Member& candidate : record.candidates()) {
    parts.push_back({&candidate.node(), candidate.ticket(), 0, rank++});
  }
  rank = 0;
  for (const v1::Node& server : record.servers()) {
    parts.push_back({&server, record.server_ticket(), record.generation(), rank++});
  }
  return parts;
}

}  // namespace

bool Roster::RecordHeartbeat(const v1::Node& node, bool leaving, Instant now) {
  Member& member = members_[node.id()];
  member.heard = now;
  const bool is_new = !std::exchange(member.introduced, true);
  if (is_new) {
    member.node = node;
    member.own_labels.assign(node.labels().begin(), node.labels().end());
    ApplyMarks(member);
  }
  return std::exchange(member.leaving, leaving) != leaving || is_new;
}

void Roster::ApplyMarks(Member& member) const {
  auto& labels = *member.node.mutable_labels();
  labels.Assign(member.own_labels.begin(), member.own_labels.end());
  member.drained = false;
  for (const std::string& target : {member.node.machine(), member.node.name()}) {
    const auto mark = marks_.find(target);
    if (mark == marks_.end()) continue;
    member.drained |= mark->second.drained();
    for (const std::string& label : mark->second.labels()) SetLabel(label, labels);
  }
}

absl::StatusOr<v1::NodeMark> Roster::UpdatedMark(const v1::MarkNodesRequest& request) const {
  const std::string& target = request.target();
  const auto applies = [&](const auto& entry) { return IsTarget(target, entry.second.node); };
  if (!marks_.contains(target) && std::ranges::none_of(members_, applies)) {
    return absl::NotFoundError(absl::StrCat("there is no machine or node ", Quoted(target),
                                            "; `lockstep workers` lists them"));
  }
  v1::NodeMark mark = marks_.contains(target) ? marks_.at(target) : v1::NodeMark();
  mark.set_target(target);
  if (request.has_drained()) mark.set_drained(request.drained());
  for (const std::string& change : request.labels()) {
    const std::string_view label = absl::StripSuffix(change, "-");
    RETURN_IF_ERROR(job::CheckLabel(label));
    if (label != change &&
        std::ranges::count(mark.labels(), job::LabelName(label), job::LabelName) == 0) {
      return BadInput(target, " has no label ", Quoted(label),
                      " from this command; a worker's own --label stays");
    }
    SetLabel(std::string(label), *mark.mutable_labels());
    if (label != change) mark.mutable_labels()->RemoveLast();
    if (mark.labels_size() > job::kMaxLabels)
      return BadInput("the limit on labels is ", job::kMaxLabels);
  }
  return mark;
}

std::vector<std::string> Roster::SetMark(const v1::NodeMark& mark) {
  marks_[mark.target()] = mark;
  std::vector<std::string> ids;
  for (auto& [id, member] : members_) {
    if (!IsTarget(mark.target(), member.node)) continue;
    ApplyMarks(member);
    ids.push_back(id);
  }
  return ids;
}

bool Roster::NoteCrash(const std::string& id, int64_t job, Instant now) {
  const auto entry = members_.find(id);
  if (entry == members_.end()) return false;
  entry->second.crashed_in.insert(job);
  if (entry->second.crashed_in.size() < 3) return false;
  entry->second.quarantined_until = now + std::chrono::minutes(10);
  return true;
}

void Roster::ClearQuarantine(const std::string& id) {
  if (const auto entry = members_.find(id); entry != members_.end()) {
    entry->second.crashed_in.clear();
    entry->second.quarantined_until.reset();
  }
}

bool Roster::ExpireQuarantines(Instant now) {
  bool ended = false;
  for (auto& [id, member] : members_) {
    if (!member.quarantined_until || now < *member.quarantined_until) continue;
    member.quarantined_until.reset();
    ended = true;
  }
  return ended;
}

std::string_view Roster::WhyVacate(const Member& member) {
  return member.leaving ? "stopping" : member.drained ? "drained" : "";
}

void Roster::ResetHeartbeats(Instant now) {
  for (auto& [id, member] : members_) member.heard = now;
}

std::vector<std::string> Roster::SilentSince(Instant time) const {
  std::vector<std::string> ids;
  for (const auto& [id, member] : members_) {
    if (member.heard < time) ids.push_back(id);
  }
  return ids;
}

std::vector<std::string> Roster::Reassign(int64_t job, const v1::JobRecord& before,
                                          const v1::JobRecord& after, Instant now) {
  const std::vector<Part> old_parts = PartsOf(before);
  const std::vector<Part> new_parts = PartsOf(after);
  std::vector<std::string> ids;
  if (old_parts == new_parts) return ids;
  for (const Part& part : old_parts) {
    ids.push_back(part.node->id());
    const auto entry = members_.find(part.node->id());
    if (entry != members_.end()) entry->second.parts.erase(job);
  }
  for (const Part& part : new_parts) {
    ids.push_back(part.node->id());
    members_.try_emplace(part.node->id(), Member{*part.node, now}).first->second.parts[job] =
        absl::StrCat(part.ticket, ".", part.generation);
  }
  return ids;
}

Supply Roster::supply() const {
  Supply supply;
  for (const auto& [id, member] : members_) {
    if (member.quarantined_until || !WhyVacate(member).empty()) continue;
    (member.node.role() == v1::NODE_ROLE_WORKER ? supply.workers : supply.servers)
        .push_back(&member.node);
  }
  for (Nodes* nodes : {&supply.workers, &supply.servers})
    std::ranges::sort(*nodes, {}, &v1::Node::name);
  return supply;
}

const v1::Node* Roster::Find(const std::string& id) const {
  const auto entry = members_.find(id);
  return entry == members_.end() ? nullptr : &entry->second.node;
}

std::vector<int64_t> Roster::JobsOf(const std::string& id) const {
  const auto entry = members_.find(id);
  if (entry == members_.end()) return {};
  const auto jobs = std::views::keys(entry->second.parts);
  return {jobs.begin(), jobs.end()};
}

std::string Roster::RevisionOf(const std::string& id) const {
  const auto entry = members_.find(id);
  if (entry == members_.end()) return "[]";
  return absl::StrCat("[", absl::StrJoin(entry->second.parts, " ", absl::PairFormatter(".")), "]");
}

v1::NodeStatus Roster::StatusOf(const std::string& id) const {
  const Member& member = members_.at(id);
  v1::NodeStatus status;
  *status.mutable_node() = member.node;
  *status.mutable_usage() = member.usage;
  for (const auto& [job, part] : member.parts) status.add_jobs(absl::StrCat(job));
  const bool aside = member.quarantined_until == Instant::max() ||
                     (member.quarantined_until && WhyVacate(member).empty());
  status.set_unavailable(aside ? "set aside" : WhyVacate(member));
  return status;
}

int Roster::CountWorkers() const {
  return static_cast<int>(std::ranges::count_if(members_, [](const auto& entry) {
    return entry.second.node.role() == v1::NODE_ROLE_WORKER;
  }));
}

v1::ListNodesResponse Roster::List() const {
  v1::ListNodesResponse list;
  for (const auto& [id, member] : members_) *list.add_nodes() = StatusOf(id);
  return list;
}

std::string Describe(const v1::Node& node) {
  return absl::StrCat(job::RoleName(node.role()), " ", Printable(node.name()));
}

v1::Task TaskFor(const std::string& node_id, const v1::JobRecord& record) {
  v1::Task task;
  task.set_job(record.job().id());
  *task.mutable_spec() = record.job().spec();
  for (const Part& part : PartsOf(record)) {
    if (part.node->id() != node_id) continue;
    task.set_ticket(part.ticket);
    task.set_generation(part.generation);
    task.set_rank(part.rank);
  }
  if (record.has_trace()) *task.mutable_trace() = record.trace();
  if (!record.members().empty() && record.members(0).node().id() == node_id) {
    for (const v1::Member& member : record.members()) task.add_node_names(member.node().name());
    for (const v1::Node& server : record.servers()) task.add_node_names(server.name());
  }
  task.set_workers(record.members_size());
  task.set_placement(record.server_ticket());
  task.set_only_save(record.after_saving() != v1::JOB_STATE_UNSPECIFIED);
  for (const v1::Node& server : record.servers()) task.add_server_addresses(server.address());
  if (!record.members().empty()) task.set_rendezvous_address(record.members(0).node().address());

  constexpr int kMaxCheckpointsOffered = 8;
  const v1::Checkpoint* best = job::Best(record.job().checkpoints());
  for (const v1::Checkpoint& checkpoint : std::views::reverse(record.job().checkpoints())) {
    if (task.checkpoints_size() < kMaxCheckpointsOffered || &checkpoint == best) {
      *task.add_checkpoints() = checkpoint;
    }
  }
  task.set_data_sha256(record.data_sha256());
  task.set_resume_sha256(record.resume_sha256());
  task.set_start_weights_sha256(record.start_weights_sha256());
  return task;
}

}  // namespace lockstep::coordinator
