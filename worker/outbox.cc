#include "worker/outbox.h"

namespace lockstep::worker {
namespace {

// These keep a report well within gRPC's limit on a message.
constexpr int kEventsInReport = 2000;
constexpr int kStepsInReport = 20'000;

bool CanTake(const v1::TaskReport& last, const v1::TaskReport& report) {
  return last.generation() == report.generation() && last.outcome() == v1::OUTCOME_UNSPECIFIED &&
         last.events_size() + report.events_size() <= kEventsInReport &&
         last.curve().steps_size() + report.curve().steps_size() <= kStepsInReport &&
         !(last.details().has_profile() && report.details().has_profile()) &&
         !(last.has_tally() && report.has_tally());
}

}  // namespace

void Add(const v1::Tally& later, v1::Tally& tally) {
  const int64_t samples = tally.samples() + later.samples();
  const int64_t sent = tally.sent_bytes() + later.sent_bytes();
  const int64_t received = tally.received_bytes() + later.received_bytes();
  tally.MergeFrom(later);
  tally.set_samples(samples);
  tally.set_sent_bytes(sent);
  tally.set_received_bytes(received);
}

v1::TaskReport& Enqueue(const v1::TaskReport& report, std::deque<v1::TaskReport>& outbox) {
  if (outbox.empty() || !CanTake(outbox.back(), report)) return outbox.emplace_back(report);
  v1::TaskReport& last = outbox.back();
  if (report.has_progress()) last.clear_progress();
  if (report.has_provenance()) last.clear_provenance();
  if (!report.checkpoints().empty()) last.clear_checkpoint_error();
  if (report.details().has_confusion() && last.has_details())
    last.mutable_details()->clear_confusion();
  last.MergeFrom(report);
  return last;
}

}  // namespace lockstep::worker
