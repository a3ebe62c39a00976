#pragma once

#include <cstdint>
#include <vector>

#include "ops/core/tensor.h"

namespace lockstep::ops {

// One of a nest of loops that walks two tensors at once, with its stride in each.
struct Loop {
  int64_t size;
  int64_t first;
  int64_t second;
};

// Outermost first.
using Loops = std::vector<Loop>;

// What a kernel must be able to nest.
inline constexpr size_t kMaxLoops = 10;

// The same walk in as few loops as will do, but at least one.
Loops Merged(const Loops& loops);

// Counts through `shape` in order, beside two tensors of its rank that are broadcast to it.
Loops BroadcastLoops(const Shape& shape, const Shape& first, const Shape& second);

int64_t Iterations(const Loops& loops);

}  // namespace lockstep::ops
