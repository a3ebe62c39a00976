#pragma once

#include <vector>

#include "ops/optim/flat_buffer.h"

namespace lockstep::ops {

// Of the first `floats` of a sum in one part or two. It is for reports, and no weight depends on
// it.
absl::StatusOr<double> NormOf(Backend& backend, const std::vector<FlatBuffer>& parts,
                              int64_t floats);

}  // namespace lockstep::ops
