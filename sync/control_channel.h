#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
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

// Every worker's bytes, in rank order.
absl::StatusOr<std::vector<std::string>> GatherBytes(ControlChannel& channel, int64_t workers,
                                                     std::string_view bytes);

// The bytes of the one worker that gives any, for all `workers`.
absl::StatusOr<std::string> Broadcast(ControlChannel& channel, int64_t workers,
                                      std::string_view bytes);

}  // namespace lockstep::sync
