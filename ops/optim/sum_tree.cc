#include "ops/optim/sum_tree.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <set>
#include <utility>

namespace lockstep::ops {
namespace {

void Cover(Range node, Range range, std::vector<Range>& nodes) {
  if (node.end <= range.begin || range.end <= node.begin) return;
  if (range.begin <= node.begin && node.end <= range.end) {
    nodes.push_back(node);
    return;
  }
  Cover({node.begin, Middle(node)}, range, nodes);
  Cover({Middle(node), node.end}, range, nodes);
}

}  // namespace

std::vector<Range> Subtrees(int64_t shards, Range range) {
  std::vector<Range> nodes;
  if (range.size() > 0) Cover({0, shards}, range, nodes);
  return nodes;
}

std::vector<Range> AssignShards(int64_t shards, int64_t workers) {
  const int64_t busy = std::min(shards, workers);
  const auto larger = [](Range a, Range b) {
    return std::pair(b.size(), a.begin) < std::pair(a.size(), b.begin);
  };
  std::set<Range, decltype(larger)> nodes = {{0, shards}};
  while (std::ssize(nodes) < busy) {
    const Range node = nodes.extract(nodes.begin()).value();
    nodes.insert({{node.begin, Middle(node)}, {Middle(node), node.end}});
  }
  std::vector<Range> shard_ranges(nodes.begin(), nodes.end());
  std::ranges::sort(shard_ranges, {}, &Range::begin);
  if (nodes.begin()->size() > CeilDiv(shards, busy)) {
    for (int64_t i = 0; i < busy; ++i) shard_ranges[i] = EvenPart(shards, busy, i);
  }
  shard_ranges.resize(workers, {shards, shards});
  return shard_ranges;
}

std::vector<Range> AssignShards(int64_t shards, std::span<const double> seconds) {
  const int64_t workers = std::ssize(seconds);
  std::vector<Range> even = AssignShards(shards, workers);
  if (shards <= workers) return even;

  // Each further shard goes to whoever would finish it first.
  using Offer = std::pair<double, int64_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (int64_t i = 0; i < workers; ++i) offers.emplace(2 * seconds[i], i);
  std::vector<int64_t> counts(workers, 1);
  for (int64_t left = shards - workers; left > 0; --left) {
    const auto [finish, worker] = offers.top();
    offers.pop();
    ++counts[worker];
    offers.emplace(finish + seconds[worker], worker);
  }
  std::vector<Range> uneven;
  int64_t begin = 0;
  for (const int64_t count : counts) {
    uneven.push_back({begin, begin + count});
    begin += count;
  }
  // Shard ranges that are not whole subtrees send more.
  return TimeOf(uneven, seconds) < 0.9 * TimeOf(even, seconds) ? uneven : even;
}

double TimeOf(std::span<const Range> shard_ranges, std::span<const double> seconds) {
  double longest = 0;
  for (size_t i = 0; i < shard_ranges.size(); ++i) {
    longest = std::max(longest, static_cast<double>(shard_ranges[i].size()) * seconds[i]);
  }
  return longest;
}

std::vector<Addition> MergeSiblings(int64_t shards, std::vector<PartialSum>& sums) {
  std::vector<Addition> additions;
  std::vector<PartialSum> merged;
  for (size_t i = 0; i < sums.size(); ++i) {
    merged.push_back(sums[i]);
    if (i + 1 == sums.size() || sums[i].shards.end != sums[i + 1].shards.begin) continue;
    const Range both = {sums[i].shards.begin, sums[i + 1].shards.end};
    // Two nodes that make up a third are its children.
    if (Subtrees(shards, both).size() != 1) continue;
    additions.push_back({sums[i].buffer, sums[i + 1].buffer});
    merged.back().shards = both;
    ++i;
  }
  sums = std::move(merged);
  return additions;
}

}  // namespace lockstep::ops
