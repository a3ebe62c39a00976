#include "sync/bucket_sum.h"

#include <algorithm>

#include "telemetry/trace_part.h"

namespace lockstep::sync {

BucketSum::BucketSum(ops::Collectives& group, const Replica& replica, bool any_order)
    : group_(group),
      segments_(replica.segments),
      any_order_(any_order),
      total_(group.on_device() ? replica.backend : nullptr),
      inbox_(group.on_device() ? replica.backend : nullptr),
      outbox_(group.on_device() ? replica.backend : nullptr) {}

absl::Status BucketSum::Begin(const Contribution& contribution, std::span<float* const> own) {
  own_ = own;
  buckets_.clear();
  next_ = 0;
  step_ = contribution.step;
  operations_ = 0;
  if (std::ranges::equal(contribution.hands, hands_)) return absl::OkStatus();
  return Plan(contribution.leaves, contribution.hands);
}

absl::Status BucketSum::Plan(int64_t leaves, std::span<const Range> hands) {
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
  const int64_t largest_part =
      RoundUp(CeilDiv(segments_.size(), group_.size()), ops::kScaledBlock) + ops::kScaledBlock;
  RETURN_IF_ERROR(inbox_.Reserve(sums_by_rank_.back().end * largest_part));
  RETURN_IF_ERROR(outbox_.Reserve(OnWire(segments_.packed_range()).size()));
  return total_.Reserve(segments_.size());
}

absl::Status BucketSum::Advance() {
  while (true) {
    if (group_.on_device() && next_ < buckets_.size()) {
      RETURN_IF_ERROR(StartNext());
      continue;
    }
    ASSIGN_OR_RETURN(const bool idle, group_.Poll());
    in_flight_ = !idle;
    if (idle) transfer_.reset();
    if (!idle || next_ == buckets_.size()) return absl::OkStatus();
    RETURN_IF_ERROR(StartNext());
  }
}

absl::Status BucketSum::StartNext() {
  const Range bucket = buckets_[next_];
  float* const result = total() + bucket.begin;
  if (any_order_ && one_sum_each_ && !IsPacked(bucket)) {
    ++next_;
    RETURN_IF_ERROR(group_.Add({own_[0] + bucket.begin}, {}, {result}, bucket.size()));
    // What a ring would move. The library may do otherwise.
    const int64_t moved = 2 * bucket.size() * (group_.size() - 1) / group_.size();
    Account("allreduce", moved, moved);
    return group_.StartSum(std::span(result, bucket.size()));
  }
  const int64_t round = round_++;
  if (round < rounds_) return Scatter(bucket, round);
  if (round > rounds_ || !IsPacked(bucket)) {
    ++next_;
    round_ = 0;
  }
  return round == rounds_ ? Spread(bucket)
                          : group_.Add(InOutbox(bucket), {}, {result}, bucket.size());
}

Range BucketSum::OnWire(Range floats) const {
  if (!IsPacked(floats)) return floats;
  const auto place = [&](int64_t index) {
    return ops::StorageBytes(ops::DType::kScaledE4M3, index - segments_.packed_range().begin) / 4;
  };
  return {place(floats.begin), place(floats.end)};
}

ops::Numbers BucketSum::InOutbox(Range floats) const {
  return {outbox_.data() + OnWire(floats).begin, ops::DType::kScaledE4M3};
}

absl::Status BucketSum::Scatter(Range bucket, int64_t round) {
  const int me = group_.rank();
  for (int rank = 0; rank < group_.size(); ++rank) {
    const Range blocks = EvenPart(CeilDiv(bucket.size(), ops::kScaledBlock), group_.size(), rank);
    parts_[rank] = Overlap(bucket, {bucket.begin + blocks.begin * ops::kScaledBlock,
                                    bucket.begin + blocks.end * ops::kScaledBlock});
  }
  const int64_t length = OnWire(parts_[me]).size();
  stride_ = RoundUp(length, ops::kScaledBlock);
  const bool sends = round < sums_by_rank_[me].size();
  for (int rank = 0; rank < group_.size(); ++rank) {
    sent_[rank] = sends && rank != me && parts_[rank].size() > 0 ? OnWire(parts_[rank]) : Range{};
    const int64_t sum = sums_by_rank_[rank].begin + round;
    const bool comes = sum < sums_by_rank_[rank].end && rank != me;
    received_[rank] = comes ? Range{sum * stride_, sum * stride_ + length} : Range{};
  }
  const float* from = sends ? own_[round] : total();
  if (sends && IsPacked(bucket)) {
    RETURN_IF_ERROR(group_.Add({from + bucket.begin}, {}, InOutbox(bucket), bucket.size()));
    from = outbox_.data();
  }
  const auto coming = std::ranges::count_if(received_, [](Range part) { return part.size() > 0; });
  Account("all-to-all", sends ? OnWire(bucket).size() - length : 0, coming * length);
  return group_.StartAllToAll(from, sent_, inbox_.data(), received_);
}

absl::Status BucketSum::Spread(Range bucket) {
  const Range own = parts_[group_.rank()];
  if (own.size() > 0) {
    RETURN_IF_ERROR(AddOwnPart());
  }
  if (IsPacked(own)) {
    RETURN_IF_ERROR(group_.Add({total() + own.begin}, {}, InOutbox(own), own.size()));
  }
  for (Range& part : parts_) part = part.size() > 0 ? OnWire(part) : Range{};
  const int64_t length = OnWire(own).size();
  Account("allgather", length * (group_.size() - 1), OnWire(bucket).size() - length);
  return group_.StartAllGather(IsPacked(bucket) ? outbox_.data() : total(), parts_);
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

absl::Status BucketSum::AddOwnPart() {
  const Range part = parts_[group_.rank()];
  const Range mine = sums_by_rank_[group_.rank()];
  const ops::Numbers result = {total() + part.begin};
  const auto values = [&](int64_t sum) -> ops::Numbers {
    if (mine.begin <= sum && sum < mine.end) return {own_[sum - mine.begin] + part.begin};
    return {inbox_.data() + sum * stride_,
            IsPacked(part) ? ops::DType::kScaledE4M3 : ops::DType::kF32};
  };
  if (additions_.empty() || IsPacked(part)) {
    // The tree's partial sums would be rounded where they lie.
    RETURN_IF_ERROR(group_.Add(values(0), {}, result, part.size()));
    for (int64_t sum = 1; sum < sums_by_rank_.back().end; ++sum) {
      RETURN_IF_ERROR(group_.Add(result, values(sum), result, part.size()));
    }
    return absl::OkStatus();
  }
  // Never into this worker's own sums. After an abort a device still makes these additions, of
  // garbage, and no later step would write their padding again.
  terms_.clear();
  for (int64_t sum = 0; sum < sums_by_rank_.back().end; ++sum) terms_.push_back(values(sum));
  for (const ops::Addition& addition : additions_) {
    const ops::Numbers to = &addition == &additions_.back()
                                ? result
                                : ops::Numbers{inbox_.data() + addition.into * stride_};
    RETURN_IF_ERROR(group_.Add(terms_[addition.into], terms_[addition.from], to, part.size()));
    terms_[addition.into] = to;
  }
  return absl::OkStatus();
}

}  // namespace lockstep::sync
