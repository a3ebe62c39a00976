#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/math.h"
#include "lockstep/v1/profile.pb.h"
#include "ops/optim/optimizer.h"
#include "sync/control_channel.h"

namespace lockstep::sync {

// A trainer's copy of the model's flat state, and the optimizer that holds its moments.
struct Replica {
  ops::Backend* backend;
  ops::FlatBuffer state;
  ops::StateSegments segments;
  const ops::Optimizer* optimizer;
  std::span<const ops::ParameterRun> runs;
  // The optimizer has had no step below this one.
  int64_t first_step;
  // If its shards add up in a chain: which worker adds which block.
  std::optional<ops::Partition> chain;
  // It is true while only part of another's state has arrived. May be null for a small state.
  bool* torn = nullptr;
};

// One tensor of a shard's contribution, for a chain. A worker without a shard has no values.
struct GradientPart {
  Range floats;
  ops::Address values;
};

// Where a generation finds its job.
struct ResumePoint {
  // Every step below this one has been taken.
  int64_t steps;
  // Some server may have had its part of any step below this one, so there is no state to save
  // until those have been taken again.
  int64_t reached;
};

// What one worker adds to a step.
struct Contribution {
  int64_t step;
  double learning_rate;
  // The leaves of the step's sum tree, and those of them that each worker has.
  int64_t leaves;
  std::span<const Range> shard_ranges;
  Range own_shards;
  // The sum of each of ops::Subtrees(leaves, own_shards), laid out like the state. The exchange may
  // overwrite a part once it has been offered.
  std::span<const ops::Address> sums;
};

// What an exchange has cost one worker.
struct Traffic {
  int64_t sent_bytes = 0;
  int64_t received_bytes = 0;
  // In which the worker could not compute.
  Duration waited{};
};

// Gives out the steps of an asynchronous job.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  // The next of these that no worker has been given, or their end.
  virtual absl::StatusOr<int64_t> Claim(Range steps) = 0;
  // Waits until every step below `steps` has been taken, and replaces the replica's state with the
  // latest. Returns how many steps that has had.
  virtual absl::StatusOr<int64_t> Refresh(int64_t steps) = 0;
};

// How the workers of one generation turn their sums into the next state. Every worker makes the
// same calls in the same order. ABORTED means that a peer was lost, or that the generation is over.
// After any error the exchange is dead, and the next generation's Join makes the replica whole.
class Exchange : public ControlChannel {
 public:
  // Gives the replica, which has had `steps`, the job's latest state.
  virtual absl::StatusOr<ResumePoint> Join(const Replica& replica, int64_t steps) = 0;

  // Where this worker must keep its sum of this number, if the others read it in place. It starts
  // as zeros, and lasts as long as the exchange. Only after Join.
  virtual std::optional<ops::Address> PlaceOfSum(int /*number*/) { return std::nullopt; }

  // A step. Each part of the sums is offered once, as soon as it is final, and leaves while the
  // rest is computed. Finish returns with the step's result in the replica, unless the job is
  // asynchronous. What the contribution points to must last until then.
  virtual absl::Status Begin(const Contribution& contribution) = 0;
  virtual absl::Status Offer(Range floats) = 0;
  virtual absl::Status Finish() = 0;
  // In a chain this takes the place of Offer, and the contribution has no sums. The step goes in
  // rounds, in each of which worker i has the round's shard i. It returns once the parts are free.
  virtual absl::Status AddToChain(std::span<const GradientPart> parts, Range shards) = 0;

  // Brings the replica's moments up to date, if they are kept elsewhere. One worker alone may call
  // it, while the others wait in a Gather.
  virtual absl::Status FetchMoments(int64_t steps) = 0;

  // The same holds for these two. The first follows a step of this generation. The second takes the
  // spans of any servers, with the offsets of their clocks from this worker's.
  virtual absl::StatusOr<double> GradientNorm() = 0;
  virtual absl::StatusOr<std::vector<v1::TracePart>> TakeServerTraces() = 0;

  // Of the steps since the last call.
  virtual Traffic TakeTraffic() = 0;

  // Then a replica has no moments, its state is replaced in every step, and Gather needs a Join.
  virtual bool has_servers() const { return false; }
  // Whether Offer does. If not, the host's clock says nothing of a shard's time.
  virtual bool waits_for_device() const { return true; }
  // For people. Known after Join.
  virtual std::string transport() const = 0;
  // Null unless the job is asynchronous.
  virtual Dispatcher* dispatcher() { return nullptr; }
};

}  // namespace lockstep::sync
