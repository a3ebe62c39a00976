#include "sync/route.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ops/core/collectives.h"

namespace lockstep::sync {
namespace {

struct Node {
  Range shards;
  // In the order of their parts.
  std::vector<int> holders;
  // This rank's, if it is one of them.
  Store store;
};

// Cuts `nodes` into the largest subtrees that have at most kFanIn of them.
void Group(Range root, std::span<const Node> nodes, std::vector<std::span<const Node>>& groups) {
  if (std::ssize(nodes) <= ops::kFanIn) return groups.push_back(nodes);
  const int64_t middle = ops::Middle(root);
  const size_t left =
      std::ranges::count_if(nodes, [&](const Node& node) { return node.shards.end <= middle; });
  Group({root.begin, middle}, nodes.first(left), groups);
  Group({middle, root.end}, nodes.subspan(left), groups);
}

// Each comes to hold floats near those that it held, which then need not travel.
std::vector<int> HoldersOf(std::span<const Node> group) {
  std::multimap<double, int> by_position;
  for (const Node& node : group) {
    const auto count = static_cast<double>(node.holders.size());
    double position = 0.5;
    for (const int holder : node.holders) by_position.emplace(position++ / count, holder);
  }
  std::set<int> seen;
  std::vector<int> holders;
  for (const auto& [position, holder] : by_position) {
    if (seen.insert(holder).second) holders.push_back(holder);
  }
  return holders;
}

class SumPlanner {
 public:
  SumPlanner(int64_t leaves, int ranks, int rank, Range floats, int64_t grain)
      : leaves_(leaves), ranks_(ranks), rank_(rank), floats_(floats), grain_(grain) {}

  Route Plan(std::vector<Node> nodes) && {
    do {
      std::vector<std::span<const Node>> groups;
      Group({0, leaves_}, nodes, groups);
      busy_until_.assign(ranks_, route_.rounds.size());
      route_.rounds.emplace_back(std::exchange(merges_, {}));
      std::vector<Node> merged;
      merged.reserve(groups.size());
      for (const std::span<const Node> group : groups) {
        merged.push_back(group.size() == 1 && groups.size() > 1 ? group[0] : Unite(group));
      }
      nodes = std::move(merged);
    } while (nodes.size() > 1);
    Broadcast(nodes[0]);
    return std::move(route_);
  }

 private:
  int64_t grains() const { return CeilDiv(floats_.size(), grain_); }

  Range PartOf(const Node& node, int64_t position) const {
    const Range part = EvenPart(grains(), std::ssize(node.holders), position);
    return {std::min(floats_.begin + part.begin * grain_, floats_.end),
            std::min(floats_.begin + part.end * grain_, floats_.end)};
  }

  // Empty if this rank is no holder.
  Range OwnPartOf(const Node& node) const {
    const auto found = std::ranges::find(node.holders, rank_);
    return found == node.holders.end() ? Range{} : PartOf(node, found - node.holders.begin());
  }

  // Whether it has a part may depend on the floats, but the room that it gets for one does not.
  Store Allot(const Node& node, Store::Kind kind) {
    const int64_t room = CeilDiv(grains(), std::ssize(node.holders)) * grain_;
    return {kind, std::exchange(route_.inbox_floats, route_.inbox_floats + room),
            OwnPartOf(node).begin};
  }

  Node Unite(std::span<const Node> group) {
    Node united = {{group.front().shards.begin, group.back().shards.end}, HoldersOf(group)};
    const bool involved = std::ranges::count(united.holders, rank_) > 0;
    Merge merge = {OwnPartOf(united)};
    std::vector<ops::PartialSum> sums;
    for (const Node& node : group) {
      // The holders all send it in one round, in which none of them sends another.
      size_t round = 0;
      for (const int holder : node.holders) round = std::max(round, busy_until_[holder]);
      for (const int holder : node.holders) busy_until_[holder] = round + 1;
      route_.rounds.resize(std::max(route_.rounds.size(), round + 1));
      if (!involved) continue;
      const Store arrived = Allot(united, Store::Kind::kArrived);
      const bool stays = Overlap(OwnPartOf(node), merge.floats).size() == merge.floats.size();
      Connect(node, united, stays, arrived, route_.rounds[round]);
      sums.push_back({node.shards, static_cast<int>(sums.size())});
      merge.terms.push_back(stays ? node.store : arrived);
      merge.spares.push_back({Store::Kind::kAdded, arrived.index, arrived.first});
    }
    if (!involved) return united;
    if (united.shards.size() < leaves_) united.store = Allot(united, Store::Kind::kAdded);
    merge.result = united.store;
    while (sums.size() > 1) {
      std::ranges::copy(ops::MergeSiblings(leaves_, sums), std::back_inserter(merge.additions));
    }
    if (merge.floats.size() > 0) merges_.push_back(std::move(merge));
    return united;
  }

  // Unless all of its new part `stays` where it is, this rank sends to itself as to any other.
  void Connect(const Node& from, const Node& to, bool stays, Store arrived, Round& round) const {
    const auto link = [&](Range own, const Node& others, Store store, std::vector<Transfer>& list) {
      for (int64_t i = 0; i < std::ssize(others.holders); ++i) {
        const Range common = Overlap(own, PartOf(others, i));
        const int peer = others.holders[i];
        if (common.size() > 0 && (!stays || peer != rank_)) list.push_back({peer, common, store});
      }
    };
    link(OwnPartOf(from), to, from.store, round.sends);
    link(OwnPartOf(to), from, arrived, round.receives);
  }

  void Broadcast(const Node& root) {
    std::vector<int> ranks = root.holders;
    std::vector<Range> parts(ranks_, {floats_.end, floats_.end});
    for (int64_t i = 0; i < std::ssize(ranks); ++i) parts[i] = PartOf(root, i);
    const std::set<int> holders(ranks.begin(), ranks.end());
    for (int rank = 0; rank < ranks_; ++rank) {
      if (!holders.contains(rank)) ranks.push_back(rank);
    }
    std::vector<Round> rounds = PlanAllGather(ranks, parts, rank_);
    rounds[0].merges = std::move(merges_);
    std::ranges::move(rounds, std::back_inserter(route_.rounds));
  }

  const int64_t leaves_;
  const int ranks_;
  const int rank_;
  const Range floats_;
  const int64_t grain_;
  Route route_;
  // Of the level in hand: the first round in which each rank sends nothing yet, and what is to be
  // added after its last.
  std::vector<size_t> busy_until_;
  std::vector<Merge> merges_;
};

}  // namespace

Route PlanSum(int64_t leaves, std::span<const Range> shard_ranges, int rank, Range floats,
              int64_t grain) {
  const int ranks = static_cast<int>(shard_ranges.size());
  std::vector<Node> nodes;
  for (int holder = 0; holder < ranks; ++holder) {
    int64_t index = 0;
    for (const Range shards : ops::Subtrees(leaves, shard_ranges[holder])) {
      nodes.push_back({shards, {holder}, {Store::Kind::kOwn, index++}});
    }
  }
  return SumPlanner(leaves, ranks, rank, floats, grain).Plan(std::move(nodes));
}

// The ranks are cut into blocks, and those into blocks again. From the smallest up, a rank that has
// all of its block's parts gets each neighbouring block's from one rank there.
std::vector<Round> PlanAllGather(std::span<const int> ranks, std::span<const Range> parts,
                                 int rank) {
  const int64_t position = std::ranges::find(ranks, rank) - ranks.begin();
  const auto floats = [&](Range block) {
    return Range{parts[block.begin].begin, parts[block.end - 1].end};
  };
  int64_t largest = 1;
  while (largest * ops::kFanIn < std::ssize(ranks)) largest *= ops::kFanIn;
  std::vector<Round> rounds;
  for (Range own = {0, std::ssize(ranks)}; largest > 0; largest /= ops::kFanIn) {
    std::vector<Range> blocks(CeilDiv(own.size(), largest));
    const Range whole = own;
    for (int64_t i = 0; i < std::ssize(blocks); ++i) {
      const Range part = EvenPart(whole.size(), std::ssize(blocks), i);
      blocks[i] = {whole.begin + part.begin, whole.begin + part.end};
      if (blocks[i].begin <= position) own = blocks[i];
    }
    Round round = {.is_allgather = true};
    const int64_t offset = position - own.begin;
    for (const Range other : blocks) {
      if (other == own) continue;
      round.receives.push_back({ranks[other.begin + offset % other.size()], floats(other)});
      for (int64_t i = other.begin + offset; i < other.end; i += own.size()) {
        round.sends.push_back({ranks[i], floats(own)});
      }
    }
    rounds.insert(rounds.begin(), std::move(round));
  }
  return rounds;
}

}  // namespace lockstep::sync
