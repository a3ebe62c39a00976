#pragma once

#include <absl/functional/function_ref.h>

#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// For an operator whose outputs' slices along the first axis need only the same slices of its
// inputs. Each tile runs the whole kernel that `build` gives for a few slices, so what that widens
// stays in the cache. Tiles share an input that has only one slice.
Built InSlices(const Signature& types, absl::FunctionRef<Built(const Signature&)> build);

}  // namespace lockstep::ops::cpu
