#pragma once

#include <span>
#include <vector>

#include "base/math.h"

namespace lockstep::ops {

// Assigns the blocks of a flat state to workers, so that each owns an even share of any range.
// A worker's blocks together are its slice.
class Partition {
 public:
  struct Block {
    Range floats;
    int owner;
    // Where it starts in its owner's slice.
    int64_t local;
  };

  // The blocks lie one after another, from 0.
  Partition(std::span<const Range> blocks, int owners);

  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t SliceFloats(int owner) const { return sizes_[owner]; }
  // The part of each block that lies in `floats`.
  std::vector<Block> Cut(Range floats) const;

 private:
  std::vector<Block> blocks_;
  std::vector<int64_t> sizes_;
};

}  // namespace lockstep::ops
