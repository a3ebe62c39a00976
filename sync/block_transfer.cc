#include "sync/block_transfer.h"

#include <algorithm>
#include <ranges>

namespace lockstep::sync {
namespace {

int64_t RoomAmong(int64_t workers) {
  return RoundUp(std::max<int64_t>((1 << 20) / workers, 1 << 14), 1024);
}

}  // namespace

int64_t BlockTransfer::BytesFor(int64_t workers) { return 8 * workers * RoomAmong(workers); }

BlockTransfer::BlockTransfer(ops::Collectives& group, ops::Backend& backend)
    : group_(group),
      backend_(backend),
      room_(RoomAmong(group.size())),
      inbox_(group.on_device() ? &backend : nullptr),
      outbox_(group.on_device() ? &backend : nullptr),
      left_(group.size()),
      chunks_(group.size()),
      sizes_(group.size()),
      sent_(group.size()),
      received_(group.size()) {}

template <class Move>
absl::Status BlockTransfer::InChunks(std::span<const Run> runs, const Move& move) {
  RETURN_IF_ERROR(inbox_.Reserve(group_.size() * room_));
  RETURN_IF_ERROR(outbox_.Reserve(group_.size() * room_));
  for (const Run& run : std::views::reverse(runs)) left_[run.owner].push_back(run);
  while (!std::ranges::all_of(left_, &std::vector<Run>::empty)) {
    for (int owner = 0; owner < group_.size(); ++owner) {
      chunks_[owner].clear();
      for (sizes_[owner] = 0; sizes_[owner] < room_ && !left_[owner].empty();) {
        Run& run = left_[owner].back();
        const int64_t taken = std::min(run.floats, room_ - sizes_[owner]);
        chunks_[owner].push_back({owner, run.from, run.to, taken});
        // A GPU's kernels want each run aligned.
        sizes_[owner] += RoundUp(taken, ops::kAlignment / 4);
        if (taken == run.floats) {
          left_[owner].pop_back();
        } else {
          run = {owner, run.from + 4 * taken, run.to + 4 * taken, run.floats - taken};
        }
      }
    }
    RETURN_IF_ERROR(move());
  }
  return absl::OkStatus();
}

absl::Status BlockTransfer::Fetch(ops::Address from, float* to, int64_t floats) {
  if (group_.on_device()) return backend_.Copy(from, ops::Address(to), 4 * floats);
  return backend_.Download(from, std::as_writable_bytes(std::span(to, floats)));
}

absl::Status BlockTransfer::Store(float* from, ops::Address to, int64_t floats) {
  if (group_.on_device()) return backend_.Copy(ops::Address(from), to, 4 * floats);
  return backend_.Upload(std::as_bytes(std::span(from, floats)), to);
}

absl::Status BlockTransfer::Pack(int owner, float* to) {
  for (const Run& run : chunks_[owner]) {
    RETURN_IF_ERROR(Fetch(run.from, to, run.floats));
    to += RoundUp(run.floats, ops::kAlignment / 4);
  }
  return absl::OkStatus();
}

absl::Status BlockTransfer::AllToAll() {
  sent_[group_.rank()] = received_[group_.rank()] = {};
  for (const Range floats : sent_) traffic_.sent_bytes += 4 * floats.size();
  for (const Range floats : received_) traffic_.received_bytes += 4 * floats.size();
  RETURN_IF_ERROR(group_.StartAllToAll(outbox_.data(), sent_, inbox_.data(), received_));
  return group_.Wait();
}

absl::Status BlockTransfer::AddArrivals(int senders, bool starts) {
  const bool in_place = group_.on_device() || backend_.reads_host_memory();
  float* terms = inbox_.data();
  for (const Run& run : chunks_[group_.rank()]) {
    float* sum = in_place ? run.to.As<float>() : outbox_.data();
    RETURN_IF_ERROR(in_place || starts ? absl::OkStatus() : Fetch(run.to, sum, run.floats));
    for (int sender = 0; sender < senders; ++sender) {
      const ops::Numbers term = {terms + sender * room_};
      RETURN_IF_ERROR(starts && sender == 0 ? group_.Add(term, {}, {sum}, run.floats)
                                            : group_.Add({sum}, term, {sum}, run.floats));
    }
    RETURN_IF_ERROR(in_place ? absl::OkStatus() : Store(sum, run.to, run.floats));
    terms += RoundUp(run.floats, ops::kAlignment / 4);
  }
  // A device makes its additions beside the queue that fills the inbox next.
  return group_.Wait();
}

absl::Status BlockTransfer::ReduceScatter(std::span<const Run> runs, int senders, bool starts) {
  const Stopwatch wait({Activity::kCommunication, "reduce-scatter"}, &traffic_.waited);
  const int rank = group_.rank();
  return InChunks(runs, [&]() -> absl::Status {
    for (int peer = 0; peer < group_.size(); ++peer) {
      sent_[peer] = rank < senders ? Slot(peer, peer) : Range();
      received_[peer] = peer < senders ? Slot(peer, rank) : Range();
      if (rank >= senders) continue;
      RETURN_IF_ERROR(Pack(peer, (peer == rank ? inbox_ : outbox_).data() + peer * room_));
    }
    RETURN_IF_ERROR(AllToAll());
    return AddArrivals(senders, starts);
  });
}

absl::Status BlockTransfer::AllGather(std::span<const Run> runs) {
  const Stopwatch wait({Activity::kCommunication, "allgather"}, &traffic_.waited);
  const int rank = group_.rank();
  return InChunks(runs, [&]() -> absl::Status {
    for (int peer = 0; peer < group_.size(); ++peer) {
      sent_[peer] = Slot(0, rank);
      received_[peer] = Slot(peer, peer);
    }
    RETURN_IF_ERROR(Pack(rank, outbox_.data()));
    RETURN_IF_ERROR(AllToAll());
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer == rank) continue;
      float* arrived = inbox_.data() + peer * room_;
      for (const Run& run : chunks_[peer]) {
        RETURN_IF_ERROR(Store(arrived, run.to, run.floats));
        arrived += RoundUp(run.floats, ops::kAlignment / 4);
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace lockstep::sync
