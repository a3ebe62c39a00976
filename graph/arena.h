#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep::graph {

// A buffer that must keep its contents from node `first` through node `last`.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Gives each buffer an aligned offset, such that two share bytes only if they never live together.
ArenaLayout PackArena(std::span<const Lifetime> buffers);

}  // namespace lockstep::graph
