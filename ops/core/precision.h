#pragma once

#include "ops/core/dtype.h"
#include "ops/optim/update_math.h"

namespace lockstep::ops {

// What a job's `precision` means for its graphs and its state.
struct Precision {
  DType activations = DType::kF32;
  bool scales_loss = false;
  // Linear layers multiply in FP8, and their weights are packed.
  bool fp8 = false;
  Packing packing;
  // They read an E4M3 copy of those weights.
  bool fp8_copy = false;
};

}  // namespace lockstep::ops
