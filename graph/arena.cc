#include "graph/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "base/math.h"
#include "ops/core/backend.h"

namespace lockstep::graph {
namespace {

// The gaps in an arena that grows at its end.
class FreeList {
 public:
  int64_t end() const { return end_; }

  // Takes the smallest gap that fits.
  int64_t Allocate(int64_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end()) return std::exchange(end_, end_ + bytes);
    const int64_t offset = gap->second;
    if (const int64_t rest = Remove(offset) - bytes; rest > 0) Insert(offset + bytes, rest);
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += Remove(offset + bytes);
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto [start, size] = *std::prev(next);
      if (start + size == offset) {
        offset = start;
        bytes += Remove(start);
      }
    }
    Insert(offset, bytes);
  }

 private:
  void Insert(int64_t offset, int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.insert({bytes, offset});
  }

  // Returns the gap's size.
  int64_t Remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

// Allocates and frees as a run of the graph would. It leaves more gaps, but takes O(n log n).
ArenaLayout PackInOrderOfUse(std::span<const Lifetime> buffers) {
  // A node's allocations come before its frees.
  std::vector<std::tuple<int, bool, size_t>> events;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].bytes == 0) continue;
    events.emplace_back(buffers[i].first, false, i);
    events.emplace_back(buffers[i].last, true, i);
  }
  std::ranges::sort(events);
  FreeList arena;
  std::vector<int64_t> offsets(buffers.size());
  for (const auto& [node, frees, index] : events) {
    const int64_t bytes = RoundUp(buffers[index].bytes, ops::kAlignment);
    if (frees) {
      arena.Free(offsets[index], bytes);
    } else {
      offsets[index] = arena.Allocate(bytes);
    }
  }
  return {std::move(offsets), arena.end()};
}

// Each goes into the lowest gap that is free for its whole life. It takes quadratic time.
ArenaLayout PackLargestFirst(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return buffers[i].bytes; });

  ArenaLayout layout = {.offsets = std::vector<int64_t>(buffers.size())};
  std::vector<size_t> by_offset;
  for (const size_t index : order) {
    const Lifetime& buffer = buffers[index];
    if (buffer.bytes == 0) break;
    int64_t offset = 0;
    for (const size_t placed : by_offset) {
      const Lifetime& other = buffers[placed];
      if (other.last < buffer.first || buffer.last < other.first) continue;
      if (offset + buffer.bytes <= layout.offsets[placed]) break;
      offset = std::max(offset, RoundUp(layout.offsets[placed] + other.bytes, ops::kAlignment));
    }
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, RoundUp(offset + buffer.bytes, ops::kAlignment));
    const auto offset_of = [&](size_t i) { return layout.offsets[i]; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, offset_of), index);
  }
  return layout;
}

}  // namespace

ArenaLayout PackArena(std::span<const Lifetime> buffers) {
  // The tighter packing takes about a second for this many.
  constexpr int64_t kManyBuffers = 30'000;
  const auto count =
      std::ranges::count_if(buffers, [](const Lifetime& it) { return it.bytes > 0; });
  return count > kManyBuffers ? PackInOrderOfUse(buffers) : PackLargestFirst(buffers);
}

}  // namespace lockstep::graph
