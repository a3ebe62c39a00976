#include "ops/core/collectives.h"

#include <cstdlib>
#include <thread>

#include "ops/core/formats.h"
#include "ops/core/host_backend.h"

namespace lockstep::ops {

absl::Status Collectives::StartSum(std::span<float> /*values*/) {
  return absl::InternalError(transport() + " has no allreduce of its own");
}

absl::Status Collectives::Add(Numbers a, Numbers b, Numbers to, int64_t count) {
  const FlushDenormals flush;
  AddNumbers(a, b, to, count);
  return absl::OkStatus();
}

std::vector<Range> Collectives::PartsOfNeighbours(int64_t floats) const {
  std::vector<Range> parts(size());
  for (int peer = 0; peer < size(); ++peer) {
    if (std::abs(peer - rank()) < kFanIn) parts[peer] = Piece(size() * floats, floats, peer);
  }
  return parts;
}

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

}  // namespace lockstep::ops
