#include "coordinator/policy.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "job/recipe.h"

namespace lockstep::coordinator {
namespace {

using Nodes = std::vector<const v1::Node*>;

std::string Lacks(int64_t wanted, std::string_view noun, int64_t present) {
  return absl::StrCat(Count(wanted, noun), "; the cluster has ", present);
}

// Allreduce needs every worker to reach every other.
bool CanMeet(const v1::Node& a, const v1::Node& b) {
  return a.network_stack() == b.network_stack() || !(a.on_loopback() || b.on_loopback());
}

Nodes LargestGroupThatCanMeet(const Nodes& workers) {
  Nodes largest;
  std::map<std::string, Nodes> by_stack;
  for (const v1::Node* worker : workers) {
    if (!worker->on_loopback()) largest.push_back(worker);
    by_stack[worker->network_stack()].push_back(worker);
  }
  for (const auto& [stack, group] : by_stack) {
    if (group.size() > largest.size()) largest = group;
  }
  return largest;
}

class Scheduler {
 public:
  explicit Scheduler(Supply supply) : supply_(std::move(supply)) {
    for (const Nodes* nodes : {&supply_.idle_workers, &supply_.busy_workers}) {
      for (const v1::Node* worker : *nodes) workers_.insert(worker->id());
    }
  }

  Verdict Start(const v1::JobRecord& record) {
    const v1::JobSpec& spec = record.job().spec();
    if (std::string why = WhyClusterIsTooSmall(record); !why.empty()) return {.why = why};
    const int64_t fewest = job::FewestWorkers(spec);
    Nodes chosen = Usable(record, held_back_ ? fewest : std::ssize(workers_));
    if (std::ssize(chosen) < fewest) {
      held_back_ = true;
      return {.why = Count(fewest, "idle worker")};
    }
    if (held_back_) return {.why = "an earlier job to start"};

    Verdict verdict;
    const int64_t most = job::MostWorkers(spec);
    if (most < spec.workers().max()) {
      verdict.why = absl::StrCat("a batch has ", Count(most, "shard"), ", so the job can use no ",
                                 "more workers than that; a smaller shard_size would allow more");
    }
    bool uses_servers = spec.sync().kind() == "parameter_server";
    const Nodes together = LargestGroupThatCanMeet(chosen);
    if (!uses_servers && std::ssize(together) < std::min(most, std::ssize(chosen))) {
      uses_servers = std::ssize(supply_.servers) >= spec.sync().servers();
      verdict.why = absl::StrCat(
          uses_servers ? "using parameter servers, since allreduce needs " : "more ",
          "workers that can reach each other; those on different machines need --listen");
      if (!uses_servers && std::ssize(together) < fewest) return verdict;
      if (!uses_servers) verdict.why.insert(0, "the job could use ");
    }
    if (!uses_servers) chosen = together;
    chosen.resize(std::min(most, std::ssize(chosen)));
    verdict.workers = Take(chosen);
    for (int i = 0; uses_servers && i < spec.sync().servers(); ++i) {
      verdict.servers.push_back(*supply_.servers[i]);
    }
    std::ranges::rotate(supply_.servers, supply_.servers.begin() + std::ssize(verdict.servers));
    return verdict;
  }

  Verdict Grow(const v1::JobRecord& record) {
    Nodes present;
    for (const auto* members : {&record.members(), &record.candidates()}) {
      for (const v1::Member& member : *members) present.push_back(&member.node());
    }
    const int64_t room = job::MostWorkers(record.job().spec()) - std::ssize(present);
    if (held_back_ || room <= 0 || record.after_saving() != v1::JOB_STATE_UNSPECIFIED) return {};
    Nodes chosen;
    for (const v1::Node* worker : Usable(record, std::ssize(workers_))) {
      const auto meets = [&](const v1::Node* other) { return CanMeet(*worker, *other); };
      if (std::ssize(chosen) == room) break;
      if (record.servers().empty() && !std::ranges::all_of(present, meets)) continue;
      chosen.push_back(worker);
      present.push_back(worker);
    }
    return {.workers = Take(chosen)};
  }

 private:
  std::string WhyClusterIsTooSmall(const v1::JobRecord& record) const {
    const v1::JobSpec& spec = record.job().spec();
    std::multiset<std::string_view> refusals;
    for (const auto& [id, why] : record.refusals()) {
      if (workers_.contains(id)) refusals.insert(why);
    }
    const int64_t fewest = job::FewestWorkers(spec);
    if (std::ssize(workers_) - std::ssize(refusals) < fewest) {
      return absl::StrCat(Lacks(fewest, "worker", std::ssize(workers_)),
                          refusals.empty() ? "" : absl::StrCat(", but ", *refusals.begin()));
    }
    if (spec.sync().kind() == "parameter_server" &&
        std::ssize(supply_.servers) < spec.sync().servers()) {
      return Lacks(spec.sync().servers(), "parameter server", std::ssize(supply_.servers));
    }
    return "";
  }

  // At most `limit` of the idle workers that the job has not refused.
  Nodes Usable(const v1::JobRecord& record, int64_t limit) const {
    Nodes usable;
    for (const v1::Node* worker : supply_.idle_workers) {
      if (std::ssize(usable) == limit) break;
      if (!record.refusals().contains(worker->id())) usable.push_back(worker);
    }
    return usable;
  }

  std::vector<v1::Node> Take(const Nodes& chosen) {
    std::vector<v1::Node> taken;
    for (const v1::Node* worker : chosen) {
      taken.push_back(*worker);
      std::erase(supply_.idle_workers, worker);
    }
    return taken;
  }

  Supply supply_;
  std::set<std::string_view> workers_;
  bool held_back_ = false;
};

}  // namespace

std::vector<Verdict> Schedule(std::span<const v1::JobRecord* const> jobs, Supply supply) {
  Scheduler scheduler(std::move(supply));
  std::vector<Verdict> verdicts(jobs.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (jobs[i]->job().state() == v1::JOB_STATE_QUEUED) verdicts[i] = scheduler.Start(*jobs[i]);
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (jobs[i]->job().state() == v1::JOB_STATE_RUNNING) verdicts[i] = scheduler.Grow(*jobs[i]);
  }
  return verdicts;
}

}  // namespace lockstep::coordinator
