#include "ops/sum_tree.h"

#include <algorithm>
#include <utility>

namespace lockstep::ops {
namespace {

int64_t Middle(Range node) { return node.begin + CeilDiv(node.size(), 2); }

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

std::vector<Range> Deal(int64_t shards, int64_t workers) {
  const int64_t busy = std::min(shards, workers);
  std::vector<Range> hands = {{0, shards}};
  const auto largest = [&] { return std::ranges::max_element(hands, {}, &Range::size); };
  while (std::ssize(hands) < busy) {
    const auto node = largest();
    const Range right = {Middle(*node), node->end};
    node->end = right.begin;
    hands.insert(node + 1, right);
  }
  if (largest()->size() > CeilDiv(shards, busy)) {
    for (int64_t i = 0; i < busy; ++i) hands[i] = EvenPart(shards, busy, i);
  }
  hands.resize(workers, {shards, shards});
  return hands;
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
