#pragma once

#include <memory>

#include "ops/core/backend.h"

namespace lockstep::ops::reference {

// Plain loops on one thread, with sums in double precision. It defines what each operator means,
// and every other back end is tested against it.
std::unique_ptr<Backend> NewBackend();

}  // namespace lockstep::ops::reference
