#pragma once

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::train {

// Lets a chore take a five-hundredth of the time at most.
class RateLimiter {
 public:
  template <class Body>
  absl::Status RunIfDue(const Body& body) {
    const Instant start = Now();
    if (start < due_) return absl::OkStatus();
    RETURN_IF_ERROR(body());
    due_ = start + 500 * (Now() - start);
    return absl::OkStatus();
  }

 private:
  Instant due_ = Instant::min();
};

}  // namespace lockstep::train
