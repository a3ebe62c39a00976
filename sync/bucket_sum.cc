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
  if (std::ranges::equal(contribution.shard_ranges, shard_ranges_)) return absl::OkStatus();
  return Plan(contribution.leaves, contribution.shard_ranges);
}

absl::Status BucketSum::Plan(int64_t leaves, std::span<const Range> shard_ranges) {
  leaves_ = leaves;
  shard_ranges_.assign(shard_ranges.begin(), shard_ranges.end());
  routes_.clear();
  one_sum_each_ = std::ranges::all_of(shard_ranges, [&](Range shard_range) {
    return ops::Subtrees(leaves, shard_range).size() == 1;
  });
  RETURN_IF_ERROR(inbox_.Reserve(
      PlanSum(leaves, shard_ranges, group_.rank(), {0, segments_.size()}, ops::kScaledBlock)
          .inbox_floats));
  RETURN_IF_ERROR(outbox_.Reserve(OnWire(segments_.packed_range()).size()));
  return total_.Reserve(segments_.size());
}

const Route& BucketSum::RouteOf(Range bucket) {
  const auto [entry, fresh] = routes_.try_emplace(bucket.begin);
  if (fresh)
    entry->second = PlanSum(leaves_, shard_ranges_, group_.rank(), bucket, ops::kScaledBlock);
  return entry->second;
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
  const std::vector<Round>& rounds = RouteOf(bucket).rounds;
  const size_t round = round_++;
  // A packed bucket takes one more turn, to be widened.
  if (round_ == rounds.size() + (IsPacked(bucket) ? 1 : 0)) {
    ++next_;
    round_ = 0;
  }
  if (round == rounds.size()) return group_.Add(InOutbox(bucket), {}, {result}, bucket.size());
  for (const Merge& merge : rounds[round].merges) RETURN_IF_ERROR(AddUp(merge));
  return Start(rounds[round], IsPacked(bucket));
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

ops::Numbers BucketSum::At(Store store, int64_t index) const {
  if (store.kind == Store::Kind::kOwn) return {own_[store.index] + index};
  if (store.kind == Store::Kind::kTotal) return {total() + index};
  const bool packed = store.kind == Store::Kind::kArrived && IsPacked({index, index + 1});
  return ops::Numbers{inbox_.data() + store.index,
                      packed ? ops::DType::kScaledE4M3 : ops::DType::kF32}
      .From(index - store.first);
}

absl::Status BucketSum::Start(const Round& round, bool packed) {
  float* const gathered = packed ? outbox_.data() : total();
  const float* from = gathered;
  if (!round.is_allgather && !packed && !round.sends.empty()) {
    const Store store = round.sends[0].store;
    from = At(store, store.first).As<float>();
  }
  sent_.assign(group_.size(), {});
  received_.assign(group_.size(), {});
  int64_t sent = 0;
  int64_t received = 0;
  for (const auto& [peer, floats, store] : round.sends) {
    if (floats.size() == 0) continue;
    if (packed && !round.is_allgather) {
      RETURN_IF_ERROR(group_.Add(At(store, floats.begin), {}, InOutbox(floats), floats.size()));
    }
    sent_[peer] =
        packed ? OnWire(floats) : Range{floats.begin - store.first, floats.end - store.first};
    sent += sent_[peer].size();
  }
  for (const auto& [peer, floats, store] : round.receives) {
    if (floats.size() == 0) continue;
    const Range wire = OnWire(floats);
    const int64_t start =
        round.is_allgather ? wire.begin : At(store, floats.begin).As<float>() - inbox_.data();
    received_[peer] = {start, start + wire.size()};
    received += wire.size();
  }
  Account(round.is_allgather ? "allgather" : "all-to-all", sent, received);
  return group_.StartAllToAll(from, sent_, round.is_allgather ? gathered : inbox_.data(),
                              received_);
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

absl::Status BucketSum::AddUp(const Merge& merge) {
  const Range part = merge.floats;
  const ops::Numbers result = At(merge.result, part.begin);
  terms_.clear();
  for (const Store term : merge.terms) terms_.push_back(At(term, part.begin));
  if (merge.additions.empty() || IsPacked(part)) {
    // The tree's partial sums would overwrite terms that are narrower.
    RETURN_IF_ERROR(group_.Add(terms_[0], {}, result, part.size()));
    for (const ops::Numbers term : std::span(terms_).subspan(1)) {
      RETURN_IF_ERROR(group_.Add(result, term, result, part.size()));
    }
    if (!IsPacked(part) || merge.result.kind != Store::Kind::kTotal) return absl::OkStatus();
    return group_.Add(result, {}, InOutbox(part), part.size());
  }
  // Never into this worker's own sums. After an abort a device still makes these additions, of
  // garbage, and no later step would write their padding again.
  for (const ops::Addition& addition : merge.additions) {
    const ops::Numbers to =
        &addition == &merge.additions.back() ? result : At(merge.spares[addition.into], part.begin);
    RETURN_IF_ERROR(group_.Add(terms_[addition.into], terms_[addition.from], to, part.size()));
    terms_[addition.into] = to;
  }
  return absl::OkStatus();
}

}  // namespace lockstep::sync
