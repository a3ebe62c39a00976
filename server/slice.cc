#include "server/slice.h"

#include <utility>

#include "base/text.h"
#include "ops/cpu/backend.h"

namespace lockstep::server {

absl::StatusOr<std::unique_ptr<Slice>> Slice::Create(const ops::Update& update, int threads) {
  std::unique_ptr<Slice> slice(new Slice());
  slice->backend_ = ops::cpu::NewBackend(threads);
  slice->bytes_ = update.segments.size() * 4;
  // The state, its moments, and at least one worker's sum.
  const int64_t needed = (2 + update.rule.moments()) * slice->bytes_;
  if (needed > slice->backend_->available_bytes()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a parameter server lacks the ", FormatBytes(needed), " for its slice; use more servers"));
  }
  ASSIGN_OR_RETURN(slice->state_, slice->backend_->Allocate(slice->bytes_));
  ASSIGN_OR_RETURN(slice->optimizer_,
                   ops::Optimizer::Create(*slice->backend_, update, slice->state()));
  return slice;
}

absl::Status Slice::Step(double learning_rate, const std::vector<const Delivery*>& deliveries) {
  const int64_t shards = deliveries[0]->shards;
  std::vector<ops::PartialSum> sums;
  std::vector<ops::Address> buffers;
  int64_t covered = 0;
  for (const Delivery* delivery : deliveries) {
    if (delivery->shards != shards || delivery->hand.begin != covered) break;
    covered = delivery->hand.end;
    size_t index = 0;
    for (const Range node : ops::Subtrees(shards, delivery->hand)) {
      sums.push_back({node, static_cast<int>(buffers.size())});
      buffers.push_back(delivery->sums[index++]->address());
    }
  }
  if (covered != shards) return BadInput("the pushes do not cover each shard of the step once");

  ops::Program program;
  optimizer_->Append(shards, std::move(sums), buffers, program);
  ASSIGN_OR_RETURN(const auto recording, backend_->Record(std::move(program)));
  RETURN_IF_ERROR(optimizer_->Prepare(learning_rate, steps_++));
  return recording->Replay();
}

}  // namespace lockstep::server
