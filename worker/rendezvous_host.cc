#include "worker/rendezvous_host.h"

#include <ranges>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include "base/clock.h"
#include "sync/exchange.h"

namespace lockstep::worker {

absl::StatusOr<std::vector<std::string>> RendezvousHost::Meet(
    const v1::MeetRequest& request, const std::function<bool()>& cancelled) {
  constexpr int kMaxRanks = 4096;
  if (request.size() > kMaxRanks || request.rank() < 0 || request.rank() >= request.size()) {
    return BadInput("there is no rank ", request.rank(), " of ", request.size());
  }
  if (request.note().size() > 1 << 20) return BadInput("the note is over 1 MiB");
  std::unique_lock lock(mutex_);
  if (open_.size() >= kMaxRanks)
    return absl::ResourceExhaustedError("too many rendezvous are open");
  Rendezvous& rendezvous = open_.try_emplace(request.rendezvous(), request.size()).first->second;
  ++rendezvous.callers;
  const absl::Cleanup leave = [&] {
    if (--rendezvous.callers == 0) open_.erase(request.rendezvous());
  };
  if (rendezvous.size != request.size() ||
      !rendezvous.notes.emplace(request.rank(), request.note()).second) {
    return BadInput("rank ", request.rank(), " is taken, or the rendezvous has another world size");
  }
  const auto complete = [&] { return std::ssize(rendezvous.notes) == rendezvous.size; };
  if (complete()) arrived_.notify_all();

  const Instant deadline = Now() + ops::kLongestWait;
  while (!arrived_.wait_for(lock, std::chrono::milliseconds(50), complete)) {
    if (cancelled()) return absl::CancelledError("the caller has gone");
    if (Now() < deadline) continue;
    std::vector<int> missing;
    for (int rank = 0; rank < rendezvous.size && missing.size() < 5; ++rank) {
      if (!rendezvous.notes.contains(rank)) missing.push_back(rank);
    }
    return absl::DeadlineExceededError("no call came from rank " + absl::StrJoin(missing, ", "));
  }
  const auto notes = std::views::values(rendezvous.notes);
  return std::vector(notes.begin(), notes.end());
}

}  // namespace lockstep::worker
