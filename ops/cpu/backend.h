#pragma once

#include <memory>

#include "ops/core/backend.h"

namespace lockstep::ops::cpu {

// The tuned back end. Its results do not depend on `threads`.
std::unique_ptr<Backend> NewBackend(int threads);

}  // namespace lockstep::ops::cpu
