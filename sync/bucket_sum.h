#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ops/collectives.h"
#include "ops/sum_tree.h"
#include "sync/exchange.h"
#include "sync/staging.h"

namespace lockstep::sync {

// Adds up all workers' sums, one bucket after another, without ever waiting. A bucket takes a round
// of all-to-all for each sum of the worker that has most, then the additions, then an allgather.
// A bucket of packed parameters travels as E4M3 both times, and is still added in fp32.
class BucketSum {
 public:
  BucketSum(ops::Collectives& group, const Replica& replica, bool any_order);

  // Starts a step. It overwrites the worker's own sums, which like the total are in the memory that
  // the group works on.
  absl::Status Begin(const Contribution& contribution, std::span<float* const> own);
  float* total() const { return total_.data(); }
  void Add(Range bucket) { buckets_.push_back(bucket); }
  absl::Status Advance();
  // With the buckets so far.
  bool done() const { return next_ == buckets_.size() && !in_flight_; }
  // Only its bytes.
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  absl::Status Plan(int64_t leaves, std::span<const Range> hands);
  absl::Status StartNext();
  absl::Status Scatter(Range bucket, int64_t round);
  absl::Status AddOwnPart();
  absl::Status Spread(Range bucket);
  bool IsPacked(Range floats) const { return Overlap(floats, segments_.packed_range()).size() > 0; }
  // Where these of a bucket's floats lie as they travel.
  Range OnWire(Range floats) const;
  ops::Numbers InOutbox(Range floats) const;
  // Notes the start of an operation that moves this many floats.
  void Account(std::string_view name, int64_t sent, int64_t received);

  ops::Collectives& group_;
  const ops::StateSegments segments_;
  const bool any_order_;

  // The sums of all workers are numbered in rank order.
  std::vector<Range> hands_;
  std::vector<Range> sums_by_rank_;
  std::vector<ops::Addition> additions_;
  std::vector<ops::Numbers> terms_;
  int64_t rounds_ = 0;
  bool one_sum_each_ = false;

  std::span<float* const> own_;
  Landing total_;
  std::vector<Range> buckets_;
  size_t next_ = 0;
  int64_t round_ = 0;
  bool in_flight_ = false;

  // Of the bucket in hand: each rank's part, and this rank's part of every sum.
  std::vector<Range> parts_;
  int64_t stride_ = 0;
  Landing inbox_;
  Landing outbox_;
  std::vector<Range> sent_;
  std::vector<Range> received_;

  Traffic traffic_;
  int64_t step_ = 0;
  int64_t operations_ = 0;
  // The operation in flight, while a trace is being taken.
  std::optional<Stopwatch> transfer_;
};

}  // namespace lockstep::sync
