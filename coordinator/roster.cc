#include "coordinator/roster.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "job/retention.h"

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

bool Roster::Heard(const v1::Node& node, bool leaving, Instant now) {
  const auto [entry, is_new] = members_.try_emplace(node.id(), Member{node});
  entry->second.heard = now;
  return std::exchange(entry->second.leaving, leaving) != leaving || is_new;
}

void Roster::Forgive(Instant now) {
  for (auto& [id, member] : members_) member.heard = now;
}

std::vector<std::string> Roster::SilentSince(Instant time) const {
  std::vector<std::string> ids;
  for (const auto& [id, member] : members_) {
    if (member.heard < time) ids.push_back(id);
  }
  return ids;
}

bool Roster::Reassign(int64_t job, const v1::JobRecord& before, const v1::JobRecord& after,
                      Instant now) {
  const std::vector<Part> old_parts = PartsOf(before);
  const std::vector<Part> new_parts = PartsOf(after);
  if (old_parts == new_parts) return false;
  for (const Part& part : old_parts) {
    const auto entry = members_.find(part.node->id());
    if (entry != members_.end()) entry->second.parts.erase(job);
  }
  for (const Part& part : new_parts) {
    members_.try_emplace(part.node->id(), Member{*part.node, now}).first->second.parts[job] =
        absl::StrCat(part.ticket, ".", part.generation);
  }
  return true;
}

Supply Roster::supply() const {
  std::vector<const Member*> staying;
  for (const auto& [id, member] : members_) {
    if (!member.leaving) staying.push_back(&member);
  }
  // Names start with the host, so a job's workers tend to share machines.
  std::ranges::sort(staying, {}, [](const Member* member) {
    return std::tuple<size_t, std::string_view>(member->parts.size(), member->node.name());
  });
  Supply supply;
  for (const Member* member : staying) {
    auto& workers = member->parts.empty() ? supply.idle_workers : supply.busy_workers;
    (member->node.role() == v1::NODE_ROLE_WORKER ? workers : supply.servers)
        .push_back(&member->node);
  }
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

v1::ListNodesResponse Roster::List() const {
  v1::ListNodesResponse list;
  for (const auto& [id, member] : members_) {
    v1::NodeStatus& status = *list.add_nodes();
    *status.mutable_node() = member.node;
    for (const auto& [job, part] : member.parts) status.add_jobs(absl::StrCat(job));
  }
  return list;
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
  task.set_only_save(record.after_saving() != v1::JOB_STATE_UNSPECIFIED);
  for (const v1::Node& server : record.servers()) task.add_server_addresses(server.address());
  if (!record.members().empty()) task.set_meeting_address(record.members(0).node().address());

  constexpr int kMostOffered = 8;
  const v1::Checkpoint* best = job::Best(record.job().checkpoints());
  for (const v1::Checkpoint& checkpoint : std::views::reverse(record.job().checkpoints())) {
    if (task.checkpoints_size() < kMostOffered || &checkpoint == best) {
      *task.add_checkpoints() = checkpoint;
    }
  }
  task.set_resume_sha256(record.resume_sha256());
  task.set_start_weights_sha256(record.start_weights_sha256());
  return task;
}

}  // namespace lockstep::coordinator
