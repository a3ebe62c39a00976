#include "sync/bucket_sum.h"

#include <algorithm>

#include "ops/host_backend.h"
#include "telemetry/trace_part.h"

namespace lockstep::sync {

void BucketSum::Begin(int64_t step, int64_t leaves, std::span<const Range> hands,
                      const HostSums& own, float* total) {
  if (!std::ranges::equal(hands, hands_)) Plan(leaves, hands);
  own_ = &own;
  total_ = total;
  buckets_.clear();
  next_ = 0;
  step_ = step;
  operations_ = 0;
}

void BucketSum::Plan(int64_t leaves, std::span<const Range> hands) {
  hands_.assign(hands.begin(), hands.end());
  sums_by_rank_.clear();
  std::vector<ops::PartialSum> sums;
  for (const Range hand : hands) {
    const int64_t first = std::ssize(sums);
    for (const Range node : ops::Subtrees(leaves, hand)) {
      sums.push_back({node, static_cast<int>(sums.size())});
    }
    sums_by_rank_.push_back({first, std::ssize(sums)});
  }
  rounds_ = std::ranges::max(sums_by_rank_, {}, &Range::size).size();
  one_sum_each_ = rounds_ == 1 && sums.size() == hands.size();
  additions_.clear();
  while (sums.size() > 1) {
    std::ranges::copy(ops::MergeSiblings(leaves, sums), std::back_inserter(additions_));
  }
  for (std::vector<Range>* list : {&parts_, &sent_, &received_}) list->resize(hands.size());
}

absl::Status BucketSum::Advance() {
  while (true) {
    ASSIGN_OR_RETURN(const bool idle, group_.Poll());
    in_flight_ = !idle;
    if (idle) transfer_.reset();
    if (!idle || next_ == buckets_.size()) return absl::OkStatus();
    RETURN_IF_ERROR(StartNext());
  }
}

absl::Status BucketSum::StartNext() {
  const Range bucket = buckets_[next_];
  if (any_order_ && one_sum_each_) {
    ++next_;
    std::copy_n((*own_)[0] + bucket.begin, bucket.size(), total_ + bucket.begin);
    // What a ring would move. The library may do otherwise.
    const int64_t moved = 2 * bucket.size() * (group_.size() - 1) / group_.size();
    Account("allreduce", moved, moved);
    return group_.StartSum(std::span(total_ + bucket.begin, bucket.size()));
  }
  if (round_ < rounds_) return Scatter(bucket, round_++);
  ++next_;
  round_ = 0;
  AddOwnPart();
  const int64_t own = parts_[group_.rank()].size();
  Account("allgather", own * (group_.size() - 1), bucket.size() - own);
  return group_.StartAllGather(total_, parts_);
}

absl::Status BucketSum::Scatter(Range bucket, int64_t round) {
  const int me = group_.rank();
  const int64_t length = EvenPart(bucket.size(), group_.size(), me).size();
  RETURN_IF_ERROR(inbox_.Reserve(std::max<int64_t>(1, sums_by_rank_.back().end * length)));
  const bool sends = round < sums_by_rank_[me].size();
  for (int rank = 0; rank < group_.size(); ++rank) {
    const Range part = EvenPart(bucket.size(), group_.size(), rank);
    parts_[rank] = {bucket.begin + part.begin, bucket.begin + part.end};
    sent_[rank] = sends && rank != me ? parts_[rank] : Range{};
    const int64_t sum = sums_by_rank_[rank].begin + round;
    const bool comes = sum < sums_by_rank_[rank].end && rank != me;
    received_[rank] = comes ? Range{sum * length, (sum + 1) * length} : Range{};
  }
  const auto coming = std::ranges::count_if(received_, [](Range part) { return part.size() > 0; });
  Account("all-to-all", sends ? bucket.size() - length : 0, coming * length);
  return group_.StartAllToAll(sends ? (*own_)[round] : total_, sent_, inbox_.data(), received_);
}

void BucketSum::Account(std::string_view name, int64_t sent, int64_t received) {
  traffic_.sent_bytes += 4 * sent;
  traffic_.received_bytes += 4 * received;
  const int64_t operation = operations_++;
  if (!Tracer::OfProcess().on()) return;
  // One arrow to the next rank stands for those to all.
  const auto arrow_from = [&](int rank) {
    return ArrowId(telemetry::Arrow::kCollective, step_, rank % group_.size(), operation);
  };
  transfer_.emplace(Span{.activity = Activity::kTransfer,
                         .name = name,
                         .track = "link",
                         .step = step_,
                         .amount = 4 * sent,
                         .sends = arrow_from(group_.rank()),
                         .receives = arrow_from(group_.rank() + group_.size() - 1)});
}

void BucketSum::AddOwnPart() {
  const ops::FlushDenormals flush;
  const Range part = parts_[group_.rank()];
  const Range mine = sums_by_rank_[group_.rank()];
  const auto values = [&](int64_t sum) {
    const bool own = mine.begin <= sum && sum < mine.end;
    return own ? (*own_)[sum - mine.begin] + part.begin : inbox_.data() + sum * part.size();
  };
  if (additions_.empty()) std::copy_n(values(0), part.size(), total_ + part.begin);
  for (const ops::Addition& addition : additions_) {
    float* left = values(addition.into);
    std::transform(left, left + part.size(), values(addition.from),
                   &addition == &additions_.back() ? total_ + part.begin : left, std::plus());
  }
}

}  // namespace lockstep::sync
