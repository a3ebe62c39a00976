#include "graph/arena.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "ops/core/backend.h"

namespace lockstep::graph {

// Largest first, each into the lowest gap that is free for its whole life.
ArenaLayout PackArena(std::span<const Lifetime> buffers) {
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

}  // namespace lockstep::graph
