#pragma once

#include <memory>

#include "ops/core/backend.h"

namespace lockstep::ops::cpu {

// The tuned back end. Its results depend neither on `threads` nor on the processor.
std::unique_ptr<Backend> NewBackend(int threads);

// The same with products in bf16 on Intel's matrix units, which give other bits. UNAVAILABLE if
// there are none.
absl::StatusOr<std::unique_ptr<Backend>> NewAmxBackend(int threads);

}  // namespace lockstep::ops::cpu
