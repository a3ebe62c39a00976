#include "worker/meeting_place.h"

#include <ranges>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include "base/clock.h"
#include "sync/exchange.h"

namespace lockstep::worker {

absl::StatusOr<std::vector<std::string>> MeetingPlace::Meet(
    const v1::MeetRequest& request, const std::function<bool()>& cancelled) {
  constexpr int kMaxRanks = 4096;
  if (request.size() > kMaxRanks || request.rank() < 0 || request.rank() >= request.size()) {
    return BadInput("there is no rank ", request.rank(), " of ", request.size());
  }
  if (request.note().size() > 1 << 20) return BadInput("the note is over 1 MiB");
  std::unique_lock lock(mutex_);
  if (meetings_.size() >= kMaxRanks) return absl::ResourceExhaustedError("too many meetings");
  Meeting& meeting = meetings_.try_emplace(request.meeting(), request.size()).first->second;
  ++meeting.callers;
  const absl::Cleanup leave = [&] {
    if (--meeting.callers == 0) meetings_.erase(request.meeting());
  };
  if (meeting.size != request.size() ||
      !meeting.notes.emplace(request.rank(), request.note()).second) {
    return BadInput("rank ", request.rank(), " is taken, or the meeting has another size");
  }
  const auto complete = [&] { return std::ssize(meeting.notes) == meeting.size; };
  if (complete()) arrived_.notify_all();

  const Instant deadline = Now() + ops::kLongestWait;
  while (!arrived_.wait_for(lock, std::chrono::milliseconds(50), complete)) {
    if (cancelled()) return absl::CancelledError("the caller has gone");
    if (Now() < deadline) continue;
    std::vector<int> missing;
    for (int rank = 0; rank < meeting.size && missing.size() < 5; ++rank) {
      if (!meeting.notes.contains(rank)) missing.push_back(rank);
    }
    return absl::DeadlineExceededError("no call came from rank " + absl::StrJoin(missing, ", "));
  }
  const auto notes = std::views::values(meeting.notes);
  return std::vector(notes.begin(), notes.end());
}

}  // namespace lockstep::worker
