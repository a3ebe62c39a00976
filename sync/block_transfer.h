#pragma once

#include <span>
#include <utility>
#include <vector>

#include "ops/core/collectives.h"
#include "sync/exchange.h"
#include "sync/staging.h"

namespace lockstep::sync {

// Reduce-scatter and allgather of floats that lie anywhere on a device, through buffers whose size
// does not grow with them. All workers make the same calls, with the same owners and sizes.
class BlockTransfer {
 public:
  struct Run {
    int owner;
    ops::Address from;
    ops::Address to;
    int64_t floats;
  };

  // What the buffers take on each worker.
  static int64_t BytesFor(int64_t workers);

  BlockTransfer(ops::Collectives& group, ops::Backend& backend);

  // Each owner adds the `from` of the first `senders` workers to its `to`, in rank order. The sum
  // `starts` with the first of those, or else goes on.
  absl::Status ReduceScatter(std::span<const Run> runs, int senders, bool starts);
  // Each owner's `from` becomes every other worker's `to`.
  absl::Status AllGather(std::span<const Run> runs);

  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  // Cuts the runs into loads_, again and again, and calls `move` for each set of them.
  template <class Move>
  absl::Status InChunks(std::span<const Run> runs, const Move& move);
  absl::Status Pack(int owner, float* to);
  absl::Status Fetch(ops::Address from, float* to, int64_t floats);
  absl::Status Store(float* from, ops::Address to, int64_t floats);
  absl::Status AllToAll();
  absl::Status AddArrivals(int senders, bool starts);
  Range Slot(int worker, int owner) const {
    return {worker * room_, worker * room_ + sizes_[owner]};
  }

  ops::Collectives& group_;
  ops::Backend& backend_;
  // The floats that go from one worker to another at once.
  const int64_t room_;
  ReceiveBuffer inbox_;
  ReceiveBuffer outbox_;
  // For each owner: what is left of its runs, last first; the part of them in hand; and its floats.
  std::vector<std::vector<Run>> left_;
  std::vector<std::vector<Run>> chunks_;
  std::vector<int64_t> sizes_;
  std::vector<Range> sent_;
  std::vector<Range> received_;
  Traffic traffic_;
};

}  // namespace lockstep::sync
