#include "sync/collectives.h"

#include <thread>

#include "base/clock.h"

namespace lockstep::sync {

absl::Status Collectives::Wait() {
  using std::chrono::microseconds;
  const Instant start = Now();
  while (true) {
    ASSIGN_OR_RETURN(const bool done, Poll());
    if (done) return absl::OkStatus();
    // The rank that is waited for may need this very core.
    if (const double waited = Seconds(Now() - start); waited < 0.02) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(microseconds(waited < 5 ? 50 : 1000));
    }
  }
}

}  // namespace lockstep::sync
