#include "coordinator/roster.h"

#include <algorithm>
#include <ranges>
#include <tuple>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace lockstep::coordinator {

bool Roster::Heard(const v1::Node& node, const std::string& revision, Instant now) {
  const auto [entry, is_new] = members_.try_emplace(node.id(), Member{node});
  Member& member = entry->second;
  member.heard = now;
  // A heartbeat with an older revision may have been sent just before the node died.
  const bool cleared = member.in_doubt && revision == RevisionOf(node.id());
  if (cleared) member.in_doubt = false;
  return is_new || cleared;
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

void Roster::Assign(int64_t job, const v1::JobRecord& record, Instant now) {
  for (const auto* nodes : {&record.workers(), &record.servers()}) {
    for (const v1::Node& node : *nodes) {
      members_.try_emplace(node.id(), Member{node, now}).first->second.jobs[job] =
          record.generation();
    }
  }
}

void Roster::Release(int64_t job, const v1::JobRecord& record, bool in_doubt) {
  for (const auto* nodes : {&record.workers(), &record.servers()}) {
    for (const v1::Node& node : *nodes) {
      const auto entry = members_.find(node.id());
      if (entry == members_.end()) continue;
      entry->second.jobs.erase(job);
      entry->second.in_doubt |= in_doubt;
    }
  }
}

bool Roster::any_in_doubt() const {
  return std::ranges::any_of(members_ | std::views::values, &Member::in_doubt);
}

Capacity Roster::capacity() const {
  Capacity capacity;
  for (const auto& [id, member] : members_) {
    if (member.in_doubt) continue;
    const bool is_worker = member.node.role() == v1::NODE_ROLE_WORKER;
    ++(is_worker ? capacity.workers : capacity.servers);
    if (is_worker && member.jobs.empty()) ++capacity.idle_workers;
  }
  return capacity;
}

std::vector<v1::Node> Roster::Choose(v1::NodeRole role, int64_t count) const {
  std::vector<const Member*> candidates;
  for (const auto& [id, member] : members_) {
    if (member.node.role() == role && !member.in_doubt) candidates.push_back(&member);
  }
  // Names start with the host, so a job's workers tend to share machines.
  std::ranges::sort(candidates, {}, [](const Member* member) {
    return std::tuple<size_t, std::string_view>(member->jobs.size(), member->node.name());
  });
  std::vector<v1::Node> chosen;
  for (const Member* member : candidates | std::views::take(count)) chosen.push_back(member->node);
  return chosen;
}

const v1::Node* Roster::Find(const std::string& id) const {
  const auto entry = members_.find(id);
  return entry == members_.end() ? nullptr : &entry->second.node;
}

Roster::Generations Roster::JobsOf(const std::string& id) const {
  const auto entry = members_.find(id);
  return entry == members_.end() ? Generations() : entry->second.jobs;
}

std::string Roster::RevisionOf(const std::string& id) const {
  return absl::StrCat("[", absl::StrJoin(JobsOf(id), " ", absl::PairFormatter(".")), "]");
}

v1::ListNodesResponse Roster::List() const {
  v1::ListNodesResponse list;
  for (const auto& [id, member] : members_) {
    v1::NodeStatus& status = *list.add_nodes();
    *status.mutable_node() = member.node;
    for (const auto& [job, generation] : member.jobs) status.add_jobs(absl::StrCat(job));
  }
  return list;
}

}  // namespace lockstep::coordinator
