#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/math.h"
#include "ops/backend.h"

namespace lockstep::sync {

// A trainer's copy of the model's flat state.
struct Replica {
  ops::Backend* backend;
  ops::Address state;
  ops::StateSegments segments;
  // What must be the same on every worker for the guarantee to hold, by name.
  std::map<std::string, std::string> traits;
};

// What one worker adds to a step.
struct Contribution {
  int64_t step;
  double learning_rate;
  int64_t shards;
  Range hand;
  // The sum of each of ops::Subtrees(shards, hand), laid out like the state.
  std::span<const ops::Address> sums;
};

// How the workers of one generation turn their sums into the next state. Every worker makes the
// same calls in the same order. ABORTED means that a peer was lost; after any error the exchange is
// dead.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Returns once all workers have joined. Rank 0's state is the job's.
  virtual absl::Status Join(const Replica& replica) = 0;
  virtual absl::Status Push(const Contribution& contribution) = 0;
  // Waits for the pushed step, and replaces the replica's state with its result.
  virtual absl::Status Pull() = 0;
  // All workers' values in rank order, of which there are `total`.
  virtual absl::StatusOr<std::vector<float>> Gather(std::span<const float> values,
                                                    int64_t total) = 0;
};

}  // namespace lockstep::sync
