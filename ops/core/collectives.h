#pragma once

#include <cstdint>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/math.h"
#include "base/status.h"
#include "ops/core/dtype.h"

namespace lockstep::ops {

// Heartbeats find a dead peer long before. This only bounds the wait for one that lives but hangs.
inline constexpr std::chrono::hours kLongestWait(6);

// A rank exchanges with fewer than this many others at a time. A machine often has 8 GPUs.
inline constexpr int kFanIn = 8;

// The operations of one fixed group. Every rank starts the same ones in the same order, each once
// the one before is done. Ranges count floats, and a list of them has one for each rank.
//
// ABORTED means that a peer was lost, or that the group's time is over. After any error the group
// is dead, and a peer that wakes may yet write to the memory that was to receive. One thread at a
// time may use it.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // For people.
  virtual std::string transport() const = 0;
  // If not, moving bytes takes nothing but the ranks' own cores.
  virtual bool uses_network() const = 0;
  // Its bytes are encrypted, so none may take another way between its ranks. Such a group need not
  // have a StartSum.
  virtual bool encrypted() const { return false; }
  // Its pointers are into a back end's memory. An operation may then start at any time: it follows
  // the earlier ones, and all that is in the back end's queue, but holds none of that queue up.
  virtual bool on_device() const { return false; }

  virtual absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                                     std::span<const Range> received) = 0;
  // These two work in place. The library chooses the order of the sum.
  virtual absl::Status StartBroadcast(std::span<float> values, int root) = 0;
  virtual absl::Status StartSum(std::span<float> values);
  // AddNumbers, on this rank alone. The next operation may start at once.
  virtual absl::Status Add(Numbers a, Numbers b, Numbers to, int64_t count);

  // Does what can be done without waiting, and says whether the operation is done. Peers may need
  // it to be called now and then between operations too.
  virtual absl::StatusOr<bool> Poll() = 0;
  // Polls until the operation is done.
  absl::Status Wait();

 protected:
  // For trying a new group: `floats` for each rank near this one. To try all would take a
  // connection for every pair.
  std::vector<Range> PartsOfNeighbours(int64_t floats) const;
};

// A device's place in a group of devices.
struct Membership {
  // From one member's Backend::NewGroupTicket.
  std::string unique_id;
  int rank;
  int size;
  // With members that do not come.
  Duration timeout;
  std::stop_token stop;
};

}  // namespace lockstep::ops
