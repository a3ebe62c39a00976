#include "data/text/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <queue>
#include <utility>

#include "base/math.h"

namespace lockstep::data {
namespace {

struct Shard {
  std::vector<int64_t> samples;
  int64_t tokens = 0;
};

// Swaps the two samples that bring the shards closest together, if any do.
bool Level(std::span<const int64_t> lengths, Shard& heavy, Shard& light) {
  const int64_t gap = heavy.tokens - light.tokens;
  int64_t least = gap;
  std::pair<int64_t*, int64_t*> best;
  for (int64_t& given : heavy.samples) {
    for (int64_t& taken : light.samples) {
      const int64_t left = std::abs(gap - 2 * (lengths[given] - lengths[taken]));
      if (left >= least) continue;
      least = left;
      best = {&given, &taken};
    }
  }
  if (best.first == nullptr) return false;
  const int64_t moved = lengths[*best.first] - lengths[*best.second];
  heavy.tokens -= moved;
  light.tokens += moved;
  std::swap(*best.first, *best.second);
  return true;
}

}  // namespace

std::vector<int64_t> BalancedOrder(std::span<const int64_t> lengths, int64_t shard_size) {
  const int64_t count = std::ssize(lengths);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t sample) { return lengths[sample]; });
  // The longest first, each to the lightest shard that has room.
  std::vector<Shard> shards(CeilDiv(count, shard_size));
  using Load = std::pair<int64_t, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> open;
  for (int64_t index = 0; index < std::ssize(shards); ++index) open.emplace(0, index);
  for (const int64_t sample : order) {
    const int64_t index = open.top().second;
    open.pop();
    Shard& shard = shards[index];
    shard.samples.push_back(sample);
    shard.tokens += lengths[sample];
    if (std::ssize(shard.samples) < Piece(count, shard_size, index).size())
      open.emplace(shard.tokens, index);
  }
  // Large shards are level enough by now.
  for (int swaps = 0; shard_size <= 64 && swaps < 64; ++swaps) {
    const auto [light, heavy] = std::ranges::minmax_element(shards, {}, &Shard::tokens);
    if (!Level(lengths, *heavy, *light)) break;
  }
  order.clear();
  for (Shard& shard : shards) {
    std::ranges::sort(shard.samples);
    order.insert(order.end(), shard.samples.begin(), shard.samples.end());
  }
  return order;
}

std::vector<Placed> OrderByPrefix(std::span<const std::vector<uint32_t>> samples) {
  std::vector<Placed> order(samples.size());
  for (int64_t sample = 0; sample < std::ssize(order); ++sample) order[sample].sample = sample;
  const auto tokens_of = [&](const Placed& it) -> const auto& { return samples[it.sample]; };
  std::ranges::stable_sort(order, {}, tokens_of);
  for (size_t place = 1; place < order.size(); ++place) {
    const std::vector<uint32_t>& own = tokens_of(order[place]);
    order[place].shared = std::ranges::mismatch(own, tokens_of(order[place - 1])).in1 - own.begin();
  }
  return order;
}

int64_t PaddedLength(int64_t tokens) {
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(tokens) / 16);
  return RoundUp(std::max<int64_t>(tokens, 1), std::max<int64_t>(step, 8));
}

}  // namespace lockstep::data
