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
  double since() const { return record().job().state_since(); }
  bool wants_servers() const { return spec().sync().kind() == "parameter_server"; }
  bool is_leaving() const {
    return decision.preempt || record().after_saving() != v1::JOB_STATE_UNSPECIFIED;
  }

  size_t index;
  Decision& decision;
  // Those that have the job's state come first.
  Nodes workers;
  // It has jumped a job that is still queued.
  bool backfilled = false;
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
    FindBackfilled();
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
    // Those that are large enough when cut down to the workers that can reach each other.
    std::optional<std::vector<Slots>> reachable_pools;
    // By priority and project.
    std::map<std::pair<int, std::string_view>, std::string> blockers;
  };

  Slot* SlotOf(const v1::Node& node) const {
    const auto found = by_id_.find(node.id());
    return found == by_id_.end() ? nullptr : found->second;
  }

  // What is backfilled or on its way out counts for no project.
  static bool Counts(const Job& job) { return !job.is_leaving() && !job.backfilled; }

  // A running job stays backfilled only while a job that waited for its workers is still queued.
  void FindBackfilled() {
    if (std::ranges::none_of(jobs_, [](const Job& job) { return job.record().backfilled(); }))
      return;
    // Of the queued jobs that are alike and have one priority, the one that has waited longest.
    std::map<std::pair<std::string, int>, const Job*> longest_waiting;
    for (const Job& job : jobs_) {
      if (job.record().job().state() != v1::JOB_STATE_QUEUED) continue;
      const Job*& longest = longest_waiting[{job.Key(), job.priority()}];
      if (longest == nullptr || job.since() < longest->since()) longest = &job;
    }
    for (const auto& [key, queued] : longest_waiting) {
      Alike& alike = AlikeOf(*queued);
      if (ChooseServers(*queued, /*when_idle=*/true).empty() && NeedsServers(*queued, alike))
        continue;
      for (const Slots& pool : alike.pools) {
        if (std::ssize(pool) < queued->fewest()) continue;
        for (const Slot* slot : pool) {
          Job* holder = slot->holder;
          if (holder == nullptr || !holder->record().backfilled() ||
              holder->priority() > queued->priority() || holder->since() < queued->since()) {
            continue;
          }
          if (Counts(*holder)) held_[holder->project()] -= std::ssize(holder->workers);
          holder->backfilled = true;
        }
      }
    }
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

  // The least loaded of those with room, or `when_idle` of those that are closest to having it.
  // None if there are too few.
  Nodes ChooseServers(const Job& job, bool when_idle = false) {
    const auto shortfall = [&](const v1::Node* server, int64_t taken) -> int64_t {
      if (server->memory_bytes() <= 0) return 0;
      return std::max<int64_t>(0, taken + job.record().server_bytes() - server->memory_bytes());
    };
    Nodes chosen = servers_;
    std::erase_if(chosen, [&](const v1::Node* server) {
      return shortfall(server, when_idle ? 0 : loads_[server->id()].bytes) > 0;
    });
    std::ranges::stable_sort(chosen, {}, [&](const v1::Node* server) {
      const ServerLoad& load = loads_[server->id()];
      return std::pair(shortfall(server, load.bytes), load.jobs);
    });
    chosen.resize(std::ssize(chosen) < job.spec().sync().servers() ? 0
                                                                   : job.spec().sync().servers());
    return chosen;
  }

  // Allreduce needs them too, if too few of the workers can meet.
  bool NeedsServers(const Job& job, Alike& alike) const {
    return job.wants_servers() || (job.fewest() > 1 && ReachablePools(job, alike).empty());
  }

  // Servers' memory is never pre-empted, so later jobs must not take what this one waits for.
  void ReserveServers(const Job& job, Alike& alike) {
    const Nodes chosen = ChooseServers(job, /*when_idle=*/true);
    if (chosen.empty() || !NeedsServers(job, alike)) return;
    for (const v1::Node* server : chosen) loads_[server->id()].bytes += job.record().server_bytes();
  }

  // Keeps the job's place in line: later jobs can only backfill the pools.
  void Wait(const Job& job, Alike& alike, const std::vector<Slots>& pools) {
    ReserveServers(job, alike);
    for (const Slots& pool : pools) {
      for (Slot* slot : pool) slot->wanted = true;
    }
  }

  Alike& AlikeOf(const Job& job) {
    const auto [entry, is_new] = alike_.try_emplace(job.Key());
    if (is_new) entry->second.pools = PoolsFor(job);
    return entry->second;
  }

  void Consider(Job& job) {
    // What stopped one job stops all that are like it, since a round only takes room away.
    Alike& alike = AlikeOf(job);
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

    if (ChooseServers(job).empty()) {
      if (NeedsServers(job, alike)) {
        const bool would_fit = !ChooseServers(job, /*when_idle=*/true).empty();
        if (would_fit) Wait(job, alike, pools);
        if (!job.wants_servers() && !would_fit) return absl::StrCat("more ", kWorkersThatMeet);
        const std::string wanted = Count(job.spec().sync().servers(), "parameter server");
        if (std::ssize(servers_) < job.spec().sync().servers())
          return absl::StrCat(wanted, "; the cluster has ", servers_.size());
        return absl::StrCat(wanted, " with ", FormatBytes(job.record().server_bytes()),
                            would_fit ? " of memory free" : " of memory");
      }
      // Workers that cannot meet are no use to it even when they are idle.
      if (job.fewest() > 1) pools = ReachablePools(job, alike);
    }

    for (const Slots& pool : pools) {
      if (Start(job, pool)) return std::nullopt;
    }
    for (const Slots& pool : pools) {
      if (!MakeRoom(job, pool)) continue;
      ReserveServers(job, alike);
      return std::nullopt;
    }
    Wait(job, alike, pools);
    return job.Describe("idle worker");
  }

  const std::vector<Slots>& ReachablePools(const Job& job, Alike& alike) const {
    if (alike.reachable_pools) return *alike.reachable_pools;
    std::vector<Slots>& reachable = alike.reachable_pools.emplace();
    for (const Slots& pool : alike.pools) {
      if (std::ssize(pool) < job.fewest()) continue;
      Slots group = ThoseThatCanMeet(pool);
      if (std::ssize(group) >= job.fewest()) reachable.push_back(std::move(group));
    }
    return reachable;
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
    bool uses_servers = job.wants_servers();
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
    job.backfilled = decision.backfilled =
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
      const bool jumped = is_first && other.priority() == job.priority() && other.backfilled &&
                          job.since() <= other.since();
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
