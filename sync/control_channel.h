#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/status.h"

namespace lockstep::sync {

// How the workers of one generation share a few numbers. All make the same calls in the same order.
class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  // All workers' values in rank order, of which there are `total`.
  virtual absl::StatusOr<std::vector<double>> Gather(std::span<const double> values,
                                                     int64_t total) = 0;
};

}  // namespace lockstep::sync
