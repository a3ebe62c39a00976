#include "coordinator/policy.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/text.h"
#include "coordinator/demand.h"

namespace lockstep::coordinator {
namespace {

struct Job : Demand {
  Job(const v1::JobRecord& record, size_t index, Decision& decision)
      : Demand(record), index(index), decision(decision) {}

  int priority() const { return spec().priority(); }
  std::string_view project() const { return spec().project(); }
  bool is_leaving() const {
    return decision.preempt || record().after_saving() != v1::JOB_STATE_UNSPECIFIED;
  }

  size_t index;
  Decision& decision;
  // Those that have the job's state come first.
  Nodes workers;
};

struct Slot {
  const v1::Node* node;
  Job* holder = nullptr;
  // A job that cannot start yet would use it.
  bool wanted = false;
  // It is for a job that starts as soon as others have made room.
  bool promised = false;

  bool is_idle() const { return holder == nullptr && !promised; }
};

using Slots = std::vector<Slot*>;

class Scheduler {
 public:
  Scheduler(std::span<const v1::JobRecord* const> records, const Supply& supply,
            std::vector<Decision>& decisions)
      : servers_(supply.servers) {
    for (const v1::Node* node : supply.workers) by_id_[node->id()] = &slots_.emplace_back(node);
    for (size_t i = 0; i < records.size(); ++i) {
      const v1::JobState state = records[i]->job().state();
      if (state == v1::JOB_STATE_PAUSED) continue;
      Job& job = jobs_.emplace_back(*records[i], i, decisions[i]);
      if (state == v1::JOB_STATE_QUEUED) {
        queues_[job.priority()][job.project()].push_back(&job);
        continue;
      }
      for (const auto* members : {&records[i]->members(), &records[i]->candidates()}) {
        for (const v1::Member& member : *members) Give(member.node(), job);
      }
      for (const v1::Node& server : records[i]->servers()) Load(server, job);
    }
  }

  void Run() {
    for (auto& [priority, projects] : queues_) {
      std::set<std::tuple<int64_t, size_t, std::string_view>> turns;
      for (const auto& [project, queue] : projects)
        turns.emplace(held_[project], queue[0]->index, project);
      while (!turns.empty()) {
        const std::string_view project = std::get<2>(turns.extract(turns.begin()).value());
        std::deque<Job*>& queue = projects[project];
        Consider(*queue[0]);
        queue.pop_front();
        if (!queue.empty()) turns.emplace(held_[project], queue[0]->index, project);
      }
    }
    Grow();
  }

 private:
  struct ServerLoad {
    int64_t jobs = 0;
    int64_t bytes = 0;
  };

  // What a round knows of all jobs that ask for the same.
  struct Alike {
    std::vector<Slots> pools;
    // The same, cut down to the workers that can reach each other.
    std::vector<Slots> reachable_pools;
    // By priority and project.
    std::map<std::pair<int, std::string_view>, std::string> blockers;
  };

  Slot* SlotOf(const v1::Node& node) const {
    const auto found = by_id_.find(node.id());
    return found == by_id_.end() ? nullptr : found->second;
  }

  // What is backfilled or on its way out counts for no project.
  bool Counts(const Job& job) const {
    const bool starts = job.record().job().state() == v1::JOB_STATE_QUEUED;
    return !job.is_leaving() && !(starts ? job.decision.backfilled : job.record().backfilled());
  }

  void Give(const v1::Node& node, Job& job) {
    job.workers.push_back(&node);
    if (Slot* slot = SlotOf(node)) slot->holder = &job;
    if (Counts(job)) ++held_[job.project()];
  }

  void Load(const v1::Node& server, const Job& job) {
    ServerLoad& load = loads_[server.id()];
    load = {load.jobs + 1, load.bytes + job.record().server_bytes()};
  }

  // The least loaded of those with room. None if there are too few.
  Nodes ChooseServers(const Job& job, bool when_idle = false) {
    Nodes chosen = servers_;
    std::erase_if(chosen, [&](const v1::Node* server) {
      const int64_t taken = when_idle ? 0 : loads_[server->id()].bytes;
      return server->memory_bytes() > 0 &&
             taken + job.record().server_bytes() > server->memory_bytes();
    });
    std::ranges::stable_sort(chosen, {},
                             [&](const v1::Node* server) { return loads_[server->id()].jobs; });
    chosen.resize(std::ssize(chosen) < job.spec().sync().servers() ? 0
                                                                   : job.spec().sync().servers());
    return chosen;
  }

  void Consider(Job& job) {
    // What stopped one job stops all that are like it, since a round only takes room away.
    const auto [entry, is_new] = alike_.try_emplace(job.Key());
    Alike& alike = entry->second;
    if (is_new) alike.pools = PoolsFor(job);
    const std::pair queue_key(job.priority(), job.project());
    if (const auto known = alike.blockers.find(queue_key); known != alike.blockers.end()) {
      job.decision.why = known->second;
    } else if (std::optional<std::string> blocker = Place(job, alike)) {
      job.decision.why = alike.blockers[queue_key] = *std::move(blocker);
    }
  }

  // The job's choices, each of slots of one kind, with GPUs first if it can use them.
  std::vector<Slots> PoolsFor(const Job& job) {
    std::map<std::pair<bool, std::string_view>, Slots> by_kind;
    for (Slot& slot : slots_) {
      if (!job.Accepts(*slot.node)) continue;
      const std::string_view kind = job.KindOf(*slot.node);
      by_kind[{kind == "cpu", kind}].push_back(&slot);
    }
    std::vector<Slots> pools;
    pools.reserve(by_kind.size());
    for (auto& [kind, pool] : by_kind) pools.push_back(std::move(pool));
    return pools;
  }

  std::string WhyClusterIsTooSmall(const Job& job, const std::vector<Slots>& pools) const {
    size_t largest = 0;
    for (const Slots& pool : pools) largest = std::max(largest, pool.size());
    std::string why = absl::StrCat(job.Describe(), "; the cluster has ", largest,
                                   pools.size() > 1 ? " of one kind" : "");
    for (const Slot& slot : slots_) {
      if (const std::string reason = job.Explain(*slot.node); !reason.empty())
        return absl::StrCat(why, ", since ", reason);
    }
    return why;
  }

  // Starts the job, or has room made for it, or else says what it waits for.
  std::optional<std::string> Place(Job& job, Alike& alike) {
    std::vector<Slots> pools = alike.pools;
    const auto too_small = [&](const Slots& pool) { return std::ssize(pool) < job.fewest(); };
    if (std::ranges::all_of(pools, too_small)) return WhyClusterIsTooSmall(job, pools);
    std::erase_if(pools, too_small);

    const bool wants_servers = job.spec().sync().kind() == "parameter_server";
    if (wants_servers && ChooseServers(job).empty()) {
      const std::string wanted = Count(job.spec().sync().servers(), "parameter server");
      if (std::ssize(servers_) < job.spec().sync().servers())
        return absl::StrCat(wanted, "; the cluster has ", servers_.size());
      return absl::StrCat(
          wanted, " with ", FormatBytes(job.record().server_bytes()),
          ChooseServers(job, /*when_idle=*/true).empty() ? " of memory" : " of memory free");
    }
    // Workers that cannot meet are no use to it even when they are idle.
    if (!wants_servers && job.fewest() > 1 && ChooseServers(job).empty()) {
      if (alike.reachable_pools.empty()) {
        for (const Slots& pool : pools) alike.reachable_pools.push_back(ThoseThatCanMeet(pool));
      }
      pools = alike.reachable_pools;
      if (std::erase_if(pools, too_small); pools.empty())
        return absl::StrCat("more ", kWorkersThatMeet);
    }

    for (const Slots& pool : pools) {
      if (Start(job, pool)) return std::nullopt;
    }
    for (const Slots& pool : pools) {
      if (MakeRoom(job, pool)) return std::nullopt;
    }
    for (const Slots& pool : pools) {
      for (Slot* slot : pool) slot->wanted = true;
    }
    return job.Describe("idle worker");
  }

  Slots ThoseThatCanMeet(const Slots& pool) const {
    Nodes nodes;
    for (const Slot* slot : pool) nodes.push_back(slot->node);
    Slots slots;
    for (const v1::Node* node : LargestGroupThatCanMeet(nodes)) slots.push_back(SlotOf(*node));
    return slots;
  }

  // As good as can be for the job: it leaves GPUs and what others wait for until last.
  Nodes BestIdle(const Job& job, const Slots& pool, int64_t count) const {
    std::array<Nodes, 4> by_cost;
    for (const Slot* slot : pool) {
      const bool wastes = slot->node->has_gpu() && job.KindOf(*slot->node) == "cpu";
      if (slot->is_idle()) by_cost[2 * slot->wanted + wastes].push_back(slot->node);
    }
    Nodes idle;
    for (Nodes& alike : by_cost) {
      Pack(count - std::ssize(idle), alike);
      idle.insert(idle.end(), alike.begin(), alike.end());
    }
    return idle;
  }

  bool Start(Job& job, const Slots& pool) {
    if (std::ranges::count_if(pool, &Slot::is_idle) < job.fewest()) return false;
    Nodes idle = BestIdle(job, pool, job.most());
    Decision& decision = job.decision;
    if (job.most() < job.spec().workers().max()) {
      decision.why =
          absl::StrCat("a batch has ", Count(job.most(), "shard"), ", so the job can use no ",
                       "more workers than that; a smaller shard_size would allow more");
    }
    bool uses_servers = job.spec().sync().kind() == "parameter_server";
    if (!uses_servers && job.most() > 1) {
      Nodes together = LargestGroupThatCanMeet(idle);
      if (std::ssize(together) < std::min(job.most(), std::ssize(idle))) {
        uses_servers = !ChooseServers(job).empty();
        decision.why = absl::StrCat(uses_servers ? "using parameter servers, since allreduce needs "
                                                 : "the job could use more ",
                                    kWorkersThatMeet);
      }
      if (!uses_servers) idle = std::move(together);
      if (std::ssize(idle) < job.fewest()) return false;
    }
    idle.resize(job.fewest());
    decision.workers = idle;
    decision.device_kind = job.KindOf(*idle[0]);
    decision.backfilled =
        std::ranges::any_of(idle, [&](const v1::Node* node) { return SlotOf(*node)->wanted; });
    for (const v1::Node* node : idle) Give(*node, job);
    if (uses_servers) decision.servers = ChooseServers(job);
    for (const v1::Node* server : decision.servers) Load(*server, job);
    return true;
  }

  // Takes nothing unless that lets the job start.
  bool MakeRoom(Job& job, const Slots& pool) {
    const bool is_first = std::ranges::none_of(pool, &Slot::wanted);
    const auto outranks = [&](const Job& other) {
      const bool jumped = is_first && other.priority() == job.priority() &&
                          other.record().backfilled() &&
                          job.record().job().state_since() <= other.record().job().state_since();
      return jumped || other.priority() < job.priority();
    };
    Slots room;
    // Those that give way first come first.
    std::map<std::pair<int, int64_t>, Slots> others;
    for (Slot* slot : pool) {
      if (slot->promised) continue;
      const Job* holder = slot->holder;
      if (holder == nullptr || holder->is_leaving()) {
        room.push_back(slot);
      } else if (holder->priority() < job.priority() + int{is_first} &&
                 holder->decision.workers.empty()) {
        others[{holder->priority(), -static_cast<int64_t>(holder->index)}].push_back(slot);
      }
    }
    const auto enough = [&] { return std::ssize(room) >= job.fewest(); };

    Slots shrunk;
    std::map<std::string_view, int64_t> lost;
    for (auto& [order, slots] : others) {
      const Job& other = *slots[0]->holder;
      const auto above_share = [&] {
        return is_first && other.project() != job.project() &&
               held_[other.project()] - lost[other.project()] > held_[job.project()] + job.fewest();
      };
      for (int64_t place = std::ssize(other.workers) - 1; place >= other.fewest() && !enough();
           --place) {
        const auto slot = std::ranges::find(slots, SlotOf(*other.workers[place]));
        if (slot == slots.end() || !(outranks(other) || above_share())) continue;
        ++lost[other.project()];
        room.push_back(shrunk.emplace_back(*slot));
        slots.erase(slot);
      }
    }
    std::vector<Job*> preempted;
    for (const auto& [order, slots] : others) {
      if (enough() || slots.empty() || !outranks(*slots[0]->holder)) continue;
      preempted.push_back(slots[0]->holder);
      room.insert(room.end(), slots.begin(), slots.end());
    }
    if (!enough()) return false;

    const std::string why = "making room for job " + job.record().job().id();
    for (Job* other : preempted) {
      if (Counts(*other)) held_[other->project()] -= std::ssize(other->workers);
      other->decision = {.preempt = true, .why = why};
    }
    for (Slot* slot : shrunk) {
      Job& other = *slot->holder;
      if (other.decision.preempt) continue;
      std::erase_if(other.workers,
                    [&](const v1::Node* node) { return node->id() == slot->node->id(); });
      if (Counts(other)) --held_[other.project()];
      other.decision.released.push_back(slot->node);
      other.decision.why = why;
      slot->holder = nullptr;
    }
    for (Slot* slot : std::span(room).first(job.fewest())) slot->promised = true;
    held_[job.project()] += job.fewest();
    job.decision.why = absl::StrCat(job.Describe(), ", which other jobs are giving up");
    return true;
  }

  // On a machine that the job has already, if it can be.
  Slot* NextFor(const Job& job, const Slots& spare) const {
    const bool starts = job.record().job().state() == v1::JOB_STATE_QUEUED;
    const bool uses_servers =
        starts ? !job.decision.servers.empty() : !job.record().servers().empty();
    Slot* next = nullptr;
    for (Slot* slot : spare) {
      const v1::Node& node = *slot->node;
      if (!slot->is_idle() || !job.Accepts(node) ||
          job.KindOf(node) != job.KindOf(*job.workers[0]) ||
          (next != nullptr && node.machine() != job.workers.back()->machine())) {
        continue;
      }
      const auto meets = [&](const v1::Node* other) { return CanMeet(node, *other); };
      if (!uses_servers && !std::ranges::all_of(job.workers, meets)) continue;
      next = slot;
      if (node.machine() == job.workers.back()->machine()) break;
    }
    return next;
  }

  void Grow() {
    Slots spare;
    for (Slot& slot : slots_) {
      if (slot.is_idle() && !slot.wanted) spare.push_back(&slot);
    }
    std::vector<Job*> growing;
    for (Job& job : jobs_) {
      if (!job.workers.empty() && std::ssize(job.workers) < job.most() && !job.is_leaving() &&
          job.decision.released.empty()) {
        growing.push_back(&job);
      }
    }
    for (int64_t left = std::ssize(spare); left > 0 && !growing.empty();) {
      const auto first = std::ranges::min_element(growing, {}, [&](const Job* job) {
        return std::tuple(-job->priority(), held_[job->project()], job->index);
      });
      Job& job = **first;
      const Slot* slot = NextFor(job, spare);
      if (slot != nullptr) {
        Give(*job.decision.workers.emplace_back(slot->node), job);
        --left;
      }
      if (slot == nullptr || std::ssize(job.workers) == job.most()) growing.erase(first);
    }
  }

  static constexpr char kWorkersThatMeet[] =
      "workers that can reach each other; those on different machines need --listen";

  std::deque<Job> jobs_;
  std::deque<Slot> slots_;
  std::unordered_map<std::string_view, Slot*> by_id_;
  const Nodes servers_;
  std::map<std::string_view, ServerLoad> loads_;
  // By priority, highest first, and then by project.
  std::map<int, std::map<std::string_view, std::deque<Job*>>, std::greater<>> queues_;
  // Workers, by project.
  std::unordered_map<std::string_view, int64_t> held_;
  std::unordered_map<std::string, Alike> alike_;
};

}  // namespace

std::vector<Decision> Schedule(std::span<const v1::JobRecord* const> jobs, const Supply& supply) {
  std::vector<Decision> decisions(jobs.size());
  Scheduler(jobs, supply, decisions).Run();
  return decisions;
}

}  // namespace lockstep::coordinator
