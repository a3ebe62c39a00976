#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/math.h"
#include "base/status.h"

namespace lockstep::sync {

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

  virtual absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                                     std::span<const Range> received) = 0;
  // These three work in place. The library chooses the order of the sum.
  virtual absl::Status StartAllGather(float* values, std::span<const Range> parts) = 0;
  virtual absl::Status StartBroadcast(std::span<float> values, int root) = 0;
  virtual absl::Status StartSum(std::span<float> values) = 0;

  // Does what can be done without waiting, and says whether the operation is done. Peers may need
  // it to be called now and then between operations too.
  virtual absl::StatusOr<bool> Poll() = 0;

  // Polls until the operation is done.
  absl::Status Wait();
};

}  // namespace lockstep::sync
