#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ops/sum_tree.h"
#include "sync/collectives.h"
#include "sync/exchange.h"
#include "sync/staging.h"

namespace lockstep::sync {

// Adds up all workers' sums, one bucket after another, without ever waiting. A bucket takes a round
// of all-to-all for each sum of the worker that has most, then the additions, then an allgather.
class BucketSum {
 public:
  BucketSum(Collectives& group, bool any_order) : group_(group), any_order_(any_order) {}

  // Starts a step, whose result goes to `total`. It overwrites `own`.
  void Begin(int64_t step, int64_t leaves, std::span<const Range> hands, const HostSums& own,
             float* total);
  void Add(Range bucket) { buckets_.push_back(bucket); }
  absl::Status Advance();
  // With the buckets so far.
  bool done() const { return next_ == buckets_.size() && !in_flight_; }
  // Only its bytes.
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  void Plan(int64_t leaves, std::span<const Range> hands);
  absl::Status StartNext();
  absl::Status Scatter(Range bucket, int64_t round);
  void AddOwnPart();
  // Notes the start of an operation that moves this many floats.
  void Account(std::string_view name, int64_t sent, int64_t received);

  Collectives& group_;
  const bool any_order_;

  // The sums of all workers are numbered in rank order.
  std::vector<Range> hands_;
  std::vector<Range> sums_by_rank_;
  std::vector<ops::Addition> additions_;
  int64_t rounds_ = 0;
  bool one_sum_each_ = false;

  const HostSums* own_ = nullptr;
  float* total_ = nullptr;
  std::vector<Range> buckets_;
  size_t next_ = 0;
  int64_t round_ = 0;
  bool in_flight_ = false;

  // Of the bucket in hand: each rank's part, and this rank's part of every sum.
  std::vector<Range> parts_;
  Inbox inbox_;
  std::vector<Range> sent_;
  std::vector<Range> received_;

  Traffic traffic_;
  int64_t step_ = 0;
  int64_t operations_ = 0;
  // The operation in flight, while a trace is being taken.
  std::optional<Stopwatch> transfer_;
};

}  // namespace lockstep::sync
