#pragma once

#include <algorithm>
#include <array>

#include "ops/core/loops.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// A stretch of a nest's innermost loop, and where it starts: in the walk, and in both tensors.
struct Run {
  int64_t count;
  int64_t index;
  int64_t first;
  int64_t second;
};

// Calls body(run) for iterations `piece` of the loops.
template <class Body>
[[gnu::always_inline]] inline void ForEachRun(const Loops& loops, Range piece, const Body& body) {
  const size_t last = loops.size() - 1;
  std::array<int64_t, kMaxLoops> turns{};
  Run run = {0, piece.begin, 0, 0};
  for (int64_t rest = piece.begin, i = std::ssize(loops); i-- > 0; rest /= loops[i].size) {
    turns[i] = rest % loops[i].size;
    run.first += turns[i] * loops[i].first;
    run.second += turns[i] * loops[i].second;
  }
  while (run.index < piece.end) {
    run.count = std::min(loops[last].size - turns[last], piece.end - run.index);
    body(run);
    run.index += run.count;
    for (size_t i = last; i > 0; --i) {
      run.first += loops[i - 1].first - turns[i] * loops[i].first;
      run.second += loops[i - 1].second - turns[i] * loops[i].second;
      turns[i] = 0;
      if (++turns[i - 1] < loops[i - 1].size) break;
    }
  }
}

}  // namespace lockstep::ops::cpu
