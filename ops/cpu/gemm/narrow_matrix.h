#pragma once

#include "ops/core/dtype.h"
#include "ops/cpu/runtime/rows.h"

namespace lockstep::ops::cpu {

// A row-major matrix of any type of float, which kernels read a block at a time.
struct NarrowMatrix {
  // In fp32: where it lies, or else widened into `room`, with its rows side by side.
  Block Read(Range rows, Range columns, float* room) const;

  Numbers numbers;
  int64_t stride;
};

}  // namespace lockstep::ops::cpu
