#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::coordinator {

// Limits how often each caller may call. Thread-safe.
class Throttle {
 public:
  // A caller that has been quiet may spend this many seconds' calls at once.
  static constexpr int kBurstSeconds = 10;

  explicit Throttle(int calls_a_second) : calls_a_second_(calls_a_second) {}

  // RESOURCE_EXHAUSTED, without counting the call, if the caller is over its rate.
  absl::Status Admit(const std::string& caller, Instant now);

 private:
  const int calls_a_second_;
  std::mutex mutex_;
  // When each caller's calls so far would have ended, had they come at the full rate.
  std::map<std::string, Instant> paid_until_;
  Instant next_sweep_;
};

}  // namespace lockstep::coordinator
