#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <absl/functional/function_ref.h>

#include "model/weights.h"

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
  // LoRA's base, and all the others.
  kBase,
  kSaved,
};

// Gives the floats from some index on.
using FloatReader = absl::FunctionRef<absl::Status(int64_t begin, std::span<float>)>;

// It is blind to what x86 and Arm may make differently: which NaN it is, and whether the smallest
// normal number was flushed to zero.
absl::StatusOr<TensorHash> HashFloats(const ops::Backend& backend, int64_t count, FloatReader read);

// In the program's order.
absl::StatusOr<std::vector<TensorHash>> HashTensors(const ops::Backend& backend,
                                                    const model::Program& program,
                                                    const model::TensorReader& reader,
                                                    Tensors which);

}  // namespace lockstep::train
