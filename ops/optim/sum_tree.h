#pragma once

#include <span>
#include <vector>

#include "base/math.h"

// The one order in which shards add up. The root covers all shards of a step, and every node's
// left child takes the larger half:
//
//                 0..6
//         0..3            4..6
//      0..1  2..3      4..5   6
//      0  1  2  3      4  5
//
// Who computes which node changes nothing, because a node is always its two children's sum.

namespace lockstep::ops {

// Where a node's children meet.
constexpr int64_t Middle(Range node) { return node.begin + CeilDiv(node.size(), 2); }

// The fewest nodes of the tree over `shards` that cover `range` exactly, from left to right.
std::vector<Range> Subtrees(int64_t shards, Range range);

// The consecutive shards that each of `workers` carries. The largest range is as small as it can
// be, and each is one subtree where that costs nothing. Spare workers get empty ranges.
std::vector<Range> AssignShards(int64_t shards, int64_t workers);

// The same for workers that need these times for a shard. It is the even assignment unless another
// is clearly quicker. No worker is left without a shard while another has two.
std::vector<Range> AssignShards(int64_t shards, std::span<const double> seconds);

// How long the slowest worker takes.
double TimeOf(std::span<const Range> shard_ranges, std::span<const double> seconds);

// The sum of one node, and which of its owner's buffers holds it.
struct PartialSum {
  Range shards;
  int buffer;
};

// buffers[into] += buffers[from]
struct Addition {
  int into;
  int from;
};

// Replaces each pair of siblings in `sums` by their parent, and returns the additions that do so.
// They are independent of each other; call again for the next level. `sums` is in shard order.
std::vector<Addition> MergeSiblings(int64_t shards, std::vector<PartialSum>& sums);

}  // namespace lockstep::ops
