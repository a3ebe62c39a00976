#include "ops/optim/partition.h"

#include <algorithm>

namespace lockstep::ops {

Partition::Partition(std::span<const Range> blocks, int owners) : sizes_(owners) {
  for (const Range floats : blocks) {
    const auto emptiest = std::ranges::min_element(sizes_);
    blocks_.push_back({floats, static_cast<int>(emptiest - sizes_.begin()), *emptiest});
    *emptiest += floats.size();
  }
}

std::vector<Partition::Block> Partition::Cut(Range floats) const {
  std::vector<Block> parts;
  auto block = std::ranges::upper_bound(blocks_, floats.begin, {},
                                        [](const Block& it) { return it.floats.end; });
  for (; block != blocks_.end() && block->floats.begin < floats.end; ++block) {
    const Range common = Overlap(block->floats, floats);
    if (common.size() > 0)
      parts.push_back({common, block->owner, block->local + common.begin - block->floats.begin});
  }
  return parts;
}

}  // namespace lockstep::ops
