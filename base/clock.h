#pragma once

#include <chrono>
#include <cstdint>

namespace lockstep {

// Deadlines and rates use the monotonic clock, so that setting the date disturbs nothing.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

inline Instant Now() { return Clock::now(); }

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline Duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

inline int64_t Nanoseconds(Instant time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// For records that people read.
inline double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace lockstep
