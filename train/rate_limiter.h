#pragma once

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::train {

// Runs optional work so seldom that it takes at most 0.2% of the time.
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
