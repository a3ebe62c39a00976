#include "worker/outbox.h"

namespace lockstep::worker {

v1::TaskReport& Enqueue(const v1::TaskReport& report, std::deque<v1::TaskReport>& outbox) {
  constexpr int kEventsInReport = 2000;
  if (outbox.empty() || outbox.back().generation() != report.generation() ||
      outbox.back().outcome() != v1::OUTCOME_UNSPECIFIED ||
      outbox.back().events_size() >= kEventsInReport) {
    return outbox.emplace_back(report);
  }
  v1::TaskReport& last = outbox.back();
  if (report.has_progress()) last.clear_progress();
  if (report.has_provenance()) last.clear_provenance();
  if (!report.checkpoints().empty()) last.clear_checkpoint_error();
  last.MergeFrom(report);
  return last;
}

}  // namespace lockstep::worker
