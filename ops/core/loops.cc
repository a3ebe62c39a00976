#include "ops/core/loops.h"

namespace lockstep::ops {

Loops Merged(const Loops& loops) {
  Loops merged;
  for (const Loop& loop : loops) {
    if (loop.size == 1) continue;
    if (!merged.empty() && merged.back().first == loop.size * loop.first &&
        merged.back().second == loop.size * loop.second) {
      merged.back() = {merged.back().size * loop.size, loop.first, loop.second};
    } else {
      merged.push_back(loop);
    }
  }
  return merged.empty() ? Loops{{1, 1, 1}} : merged;
}

Loops BroadcastLoops(const Shape& shape, const Shape& first, const Shape& second) {
  Loops loops(shape.size());
  int64_t first_stride = 1;
  int64_t second_stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    loops[axis] = {shape[axis], first[axis] == 1 ? 0 : first_stride,
                   second[axis] == 1 ? 0 : second_stride};
    first_stride *= first[axis];
    second_stride *= second[axis];
  }
  return Merged(loops);
}

int64_t Iterations(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

}  // namespace lockstep::ops
