#include "coordinator/timeouts.h"

#include <algorithm>

#include "job/recipe.h"

namespace lockstep::coordinator {

std::optional<Wait> WaitOf(const v1::JobRecord& record) {
  if (record.after_saving() != v1::JOB_STATE_UNSPECIFIED) {
    // A checkpoint is smaller than a worker's memory, and may go at as little as 10 MB/s.
    const int64_t minutes = std::min(record.worker_bytes() / 600'000'000, int64_t{48} * 60);
    return Wait{std::chrono::minutes(15 + minutes), &Transition::GiveUpSaving};
  }
  const auto& candidates = record.candidates();
  if (!record.members().empty() || candidates.empty()) return std::nullopt;
  const auto ready = [](const v1::Member& candidate) { return !candidate.traits().empty(); };
  if (std::ranges::count_if(candidates, ready) >= job::FewestWorkers(record.job().spec())) {
    return Wait{std::chrono::minutes(1), &Transition::StartWithoutStragglers};
  }
  // Long enough to download the largest upload at 25 Mbit/s.
  return Wait{std::chrono::hours(6), &Transition::RefuseStragglers, candidates.rbegin()->ticket()};
}

}  // namespace lockstep::coordinator
