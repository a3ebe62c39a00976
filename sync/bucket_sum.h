#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ops/core/collectives.h"
#include "sync/exchange.h"
#include "sync/route.h"
#include "sync/staging.h"

namespace lockstep::sync {

// Adds up all workers' sums, one bucket after another along its Route, without ever waiting. A
// bucket of packed parameters travels as E4M3, and is still added in fp32.
class BucketSum {
 public:
  BucketSum(ops::Collectives& group, const Replica& replica, bool any_order);

  // Starts a step. It overwrites the worker's own sums, which like the total are in the memory that
  // the group works on.
  absl::Status Begin(const Contribution& contribution, std::span<float* const> own);
  float* total() const { return total_.data(); }
  void Add(Range bucket) { buckets_.push_back(bucket); }
  absl::Status Advance();
  // Whether all buckets that were added have been summed.
  bool done() const { return next_ == buckets_.size() && !in_flight_; }
  // It counts bytes, and no waiting time.
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  absl::Status Plan(int64_t leaves, std::span<const Range> shard_ranges);
  const Route& RouteOf(Range bucket);
  absl::Status StartNext();
  absl::Status Start(const Round& round, bool packed);
  absl::Status AddUp(const Merge& merge);
  // Float `index` of a store.
  ops::Numbers At(Store store, int64_t index) const;
  bool IsPacked(Range floats) const { return Overlap(floats, segments_.packed_range()).size() > 0; }
  // Where these of a bucket's floats lie as they travel.
  Range OnWire(Range floats) const;
  ops::Numbers InOutbox(Range floats) const;
  // Notes the start of an operation that moves this many floats.
  void Account(std::string_view name, int64_t sent, int64_t received);

  ops::Collectives& group_;
  const ops::StateSegments segments_;
  const bool any_order_;

  int64_t leaves_ = 0;
  std::vector<Range> shard_ranges_;
  // By the start of their bucket.
  std::map<int64_t, Route> routes_;
  std::vector<ops::Numbers> terms_;
  bool one_sum_each_ = false;

  std::span<float* const> own_;
  ReceiveBuffer total_;
  std::vector<Range> buckets_;
  size_t next_ = 0;
  size_t round_ = 0;
  bool in_flight_ = false;

  ReceiveBuffer inbox_;
  ReceiveBuffer outbox_;
  std::vector<Range> sent_;
  std::vector<Range> received_;

  Traffic traffic_;
  int64_t step_ = 0;
  int64_t operations_ = 0;
  // The operation in flight, while a trace is being taken.
  std::optional<Stopwatch> transfer_;
};

}  // namespace lockstep::sync
