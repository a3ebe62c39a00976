#pragma once

#include <memory>

#include "ops/core/collectives.h"
#include "sync/exchange.h"

namespace lockstep::sync {

enum class SumOrder : uint8_t {
  // Each worker owns a part of every bucket. It receives that part of all sums, adds them in the
  // tree's order, and gives all workers the result. With one sum a worker, that moves as many bytes
  // as a ring allreduce.
  kFixed,
  // The library's own allreduce, in the steps in which every worker has one sum.
  kAny,
};

// An exchange among the workers alone. Each runs the whole optimizer on the whole sum, once all of
// it has arrived, so an interrupted step leaves the replica as it was. With a sliced optimizer each
// runs its own slice and gathers the others' weights, and an interrupted step spoils the replica.
//
// Workers on the processors of one machine read each other's sums in memory that they share.
//
// If each worker has a GPU of its own and the group is not encrypted, they form a second group, by
// which the sums then go from device to device. The first is left with the few other messages. The
// bits are the same.
std::unique_ptr<Exchange> NewAllreduce(std::unique_ptr<ops::Collectives> collectives,
                                       SumOrder order, std::stop_token stop);

}  // namespace lockstep::sync
