#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/math.h"
#include "ops/optim/sum_tree.h"

// Who sends what to whom, so that all ranks get the root of the sum tree.
//
// A node's sum is spread evenly over the ranks that carry its shards. Up to ops::kFanIn nodes are
// merged at a time, and the root's parts are then passed among that many ranks at a time. So a rank
// moves as many bytes as in a ring, in a number of messages that grows with the logarithm of the
// ranks.

namespace lockstep::sync {

// Where a rank has some floats of a node's sum.
struct Store {
  enum class Kind : uint8_t {
    // The rank's own sum of this `index`.
    kOwn,
    // In the inbox, with float `first` at `index`: as they came, or as this rank added them.
    kArrived,
    kAdded,
    kTotal,
  };

  Kind kind = Kind::kTotal;
  int64_t index = 0;
  int64_t first = 0;
};

struct Transfer {
  int peer;
  Range floats;
  Store store;
};

// The additions number the terms. They may overwrite a term's spare, which is in the inbox.
struct Merge {
  Range floats;
  std::vector<Store> terms;
  std::vector<Store> spares;
  std::vector<ops::Addition> additions;
  Store result;
};

// The merges come first. Then all ranks make one all-to-all, in which each sends from one store.
struct Round {
  std::vector<Merge> merges;
  // Whether it passes on parts of the total.
  bool is_allgather = false;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

struct Route {
  std::vector<Round> rounds;
  // It also suffices for the route of any smaller range of floats.
  int64_t inbox_floats = 0;
};

// For these floats of the sum, which are cut only at multiples of `grain` from their start.
Route PlanSum(int64_t leaves, std::span<const Range> shard_ranges, int rank, Range floats,
              int64_t grain);

// Gives every rank all the parts, of which ranks[i] has parts[i]. They lie one after another.
std::vector<Round> PlanAllGather(std::span<const int> ranks, std::span<const Range> parts,
                                 int rank);

}  // namespace lockstep::sync
