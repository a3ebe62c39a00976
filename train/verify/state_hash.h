#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "model/program.h"
#include "ops/optim/flat_buffer.h"

namespace lockstep::train {

// XXH3-128.
using TensorHash = std::array<uint64_t, 2>;

enum class Tensors : uint8_t {
  kAll,
  // Those that have a part in a shard's contribution.
  kChanging,
  // Those that have moments.
  kTrained,
  // Those that no step changes.
  kFrozen,
};

// Of these tensors of a row that is laid out like the program's state, in the program's order. It
// is blind to what x86 and Arm may make differently: which NaN it is, and whether the smallest
// normal number was flushed to zero.
absl::StatusOr<std::vector<TensorHash>> HashTensors(ops::Backend& backend,
                                                    const model::Program& program,
                                                    const ops::FlatBuffer& row, Tensors which);

}  // namespace lockstep::train
