#include "worker/outbox.h"

#include <algorithm>
#include <utility>

namespace lockstep::worker {
namespace {

// These keep a report well within gRPC's limit on a message.
constexpr size_t kEventBytesInReport = 1 << 20;
constexpr int kEventsInReport = 2000;
constexpr int kStepsInReport = 20'000;

bool CanTake(const v1::TaskReport& last, const v1::TaskReport& report) {
  return last.generation() == report.generation() && last.outcome() == v1::OUTCOME_UNSPECIFIED &&
         last.events_size() + report.events_size() <= kEventsInReport &&
         last.curve().steps_size() + report.curve().steps_size() <= kStepsInReport &&
         !(last.details().has_profile() && report.details().has_profile()) &&
         !(last.has_worker_stats() && report.has_worker_stats());
}

}  // namespace

void Add(const v1::WorkerStats& later, v1::WorkerStats& worker_stats) {
  const int64_t samples = worker_stats.samples() + later.samples();
  const int64_t sent = worker_stats.sent_bytes() + later.sent_bytes();
  const int64_t received = worker_stats.received_bytes() + later.received_bytes();
  worker_stats.MergeFrom(later);
  worker_stats.set_samples(samples);
  worker_stats.set_sent_bytes(sent);
  worker_stats.set_received_bytes(received);
}

v1::TaskReport& Enqueue(const v1::TaskReport& report, std::deque<v1::TaskReport>& outbox) {
  if (outbox.empty() || !CanTake(outbox.back(), report)) return outbox.emplace_back(report);
  v1::TaskReport& last = outbox.back();
  if (report.has_progress()) last.clear_progress();
  if (report.has_provenance()) last.clear_provenance();
  if (!report.checkpoints().empty()) last.clear_checkpoint_error();
  if (report.details().has_confusion() && last.has_details())
    last.mutable_details()->clear_confusion();
  if (report.details().has_predictions() && last.has_details())
    last.mutable_details()->clear_predictions();
  // Merging would replace each metric's series, where it appends to the curve's other lists.
  auto series = last.curve().metrics();
  last.MergeFrom(report);
  for (const auto& [name, later] : report.curve().metrics()) {
    series[name].MergeFrom(later);
    (*last.mutable_curve()->mutable_metrics())[name] = std::move(series[name]);
  }
  return last;
}

std::vector<v1::TaskReport> Split(v1::TaskReport report) {
  const v1::Curve curve = std::exchange(*report.mutable_curve(), {});
  auto events = std::exchange(*report.mutable_events(), {});
  v1::TaskReport blank;
  blank.set_job(report.job());
  blank.set_ticket(report.ticket());
  blank.set_generation(report.generation());
  blank.set_rank(report.rank());
  std::vector<v1::TaskReport> parts;
  int step = 0;
  auto event = events.begin();
  do {
    v1::TaskReport& part = parts.emplace_back(blank);
    const int end = std::min(step + kStepsInReport, curve.steps_size());
    const auto copy = [&](const auto& from, auto* to) {
      to->Add(from.begin() + step, from.begin() + end);
    };
    copy(curve.steps(), part.mutable_curve()->mutable_steps());
    copy(curve.times(), part.mutable_curve()->mutable_times());
    copy(curve.loss(), part.mutable_curve()->mutable_loss());
    for (const auto& [name, series] : curve.metrics())
      copy(series.values(), (*part.mutable_curve()->mutable_metrics())[name].mutable_values());
    copy(curve.learning_rate(), part.mutable_curve()->mutable_learning_rate());
    step = end;
    for (size_t bytes = 0; event != events.end() && bytes < kEventBytesInReport; ++event) {
      bytes += event->ByteSizeLong();
      *part.add_events() = std::move(*event);
    }
  } while (step < curve.steps_size() || event != events.end());
  parts.back().MergeFrom(report);
  return parts;
}

}  // namespace lockstep::worker
