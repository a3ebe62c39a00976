#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include "sync/exchange.h"
#include "sync/shared_memory.h"

namespace lockstep::sync {

// Adds up the sums of workers on one machine where they lie. Each worker adds one slice of all of
// them, in the tree's order, into a total that all then read. Nothing is copied.
class SharedSum {
 public:
  // Every worker of the channel calls it, and either all get one or all get null.
  static absl::StatusOr<std::unique_ptr<SharedSum>> Join(ControlChannel& channel, int rank,
                                                         int size, const Replica& replica,
                                                         std::stop_token stop);

  ops::Address PlaceOf(int number) const { return PlaceOf(rank_, number); }
  // It stays as it is until all workers are in the next Add.
  ops::Address total() const { return memories_[0]->address() + kHeaderBytes; }

  // The contribution's sums must be at those places.
  absl::Status Add(const Contribution& contribution);
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  struct Header;
  static constexpr int64_t kHeaderBytes = 2 << 20;

  SharedSum(int rank, const Replica& replica, std::stop_token stop);

  Header& HeaderOf(int rank) const { return *memories_[rank]->address().As<Header>(); }
  ops::Address PlaceOf(int rank, int64_t number) const {
    return memories_[rank]->address() + kHeaderBytes + (1 + number) * sum_bytes_;
  }
  // Returns once all workers have called it as often.
  absl::Status Barrier();
  absl::StatusOr<std::unique_ptr<ops::Recording>> Record(const Contribution& contribution);

  const int rank_;
  ops::Backend& backend_;
  const int64_t floats_;
  const int64_t sum_bytes_;
  const std::stop_token stop_;
  // By rank. Each has a header, a total of which only rank 0's is used, and that worker's sums.
  std::vector<std::unique_ptr<SharedMemory>> memories_;
  Range slice_;
  uint64_t barriers_ = 0;

  std::unique_ptr<ops::Kernel> add_;
  std::unique_ptr<ops::Kernel> copy_;
  // By the end of each worker's shards, and the numbers of its sums.
  std::map<std::vector<int64_t>, std::unique_ptr<ops::Recording>> recordings_;
  std::vector<int64_t> key_;
  Traffic traffic_;
};

}  // namespace lockstep::sync
