#include "worker/reporter.h"

#include <utility>

#include "base/clock.h"
#include "base/sha256.h"
#include "worker/frames.h"
#include "worker/outbox.h"

namespace lockstep::worker {

Reporter::Reporter(const Descriptor& channel, Path folder)
    : channel_(channel),
      folder_(std::move(folder)),
      writer_([this](const std::stop_token& stop) { Write(stop); }) {}

void Reporter::Enter(const v1::Task& task) {
  const std::scoped_lock lock(mutex_);
  generation_ = task.generation();
  rank_ = task.rank();
  trace_serial_ = task.trace().serial();
}

void Reporter::Send(v1::TaskReport report) {
  const std::scoped_lock lock(mutex_);
  report.set_generation(generation_);
  report.set_rank(rank_);
  if (report.details().has_profile()) report.set_trace_serial(trace_serial_);
  if (report.has_progress()) latest_ = report.progress();
  // The coordinator drops the progress of a generation that it has replaced, but takes its result.
  if (report.outcome() == v1::OUTCOME_SUCCEEDED) *report.mutable_progress() = latest_;
  if (rank_ != 0) {
    erase_if(*report.mutable_events(), [](const v1::JobEvent& event) { return !event.has_note(); });
    for (v1::JobEvent& event : *report.mutable_events())
      event.set_detail(std::string(event.note()));
    report.clear_curve();
    report.clear_details();
  }
  Enqueue(report, unsent_);
  news_.notify_one();
}

void Reporter::OnProgress(const v1::Progress& progress) {
  v1::TaskReport report;
  *report.mutable_progress() = progress;
  Send(std::move(report));
}

void Reporter::OnEvent(const v1::JobEvent& event) {
  v1::TaskReport report;
  (*report.add_events() = event).set_time(UnixSeconds());
  Send(std::move(report));
}

void Reporter::OnCurve(const v1::Curve& curve) {
  v1::TaskReport report;
  *report.mutable_curve() = curve;
  Send(std::move(report));
}

void Reporter::OnWorkerStats(const v1::WorkerStats& worker_stats) {
  v1::TaskReport report;
  *report.mutable_worker_stats() = worker_stats;
  Send(std::move(report));
}

void Reporter::OnDetails(const v1::JobDetails& details) {
  v1::TaskReport report;
  *report.mutable_details() = details;
  Send(std::move(report));
}

void Reporter::OnTrace(const v1::Profile& profile, const std::string& json) {
  v1::TaskReport report;
  *report.mutable_details()->mutable_profile() = profile;
  const std::string name = UnguessableId();
  if (const absl::Status status = WriteFileAtomically(folder_ / name, json); status.ok()) {
    report.set_trace_sha256(name);
  } else {
    Note(absl::StrCat("warning: cannot write the trace: ", status.message()));
  }
  Send(std::move(report));
}

void Reporter::OnCheckpoint(const absl::StatusOr<v1::Checkpoint>& listing) {
  v1::TaskReport report;
  if (listing.ok()) {
    *report.add_checkpoints() = *listing;
  } else {
    report.set_checkpoint_error(Printable(listing.status().message()));
  }
  Send(std::move(report));
}

void Reporter::SendOutcome(v1::Outcome outcome, const absl::Status& cause) {
  v1::TaskReport report;
  report.set_outcome(outcome);
  if (!cause.ok()) {
    report.mutable_failure()->set_message(Printable(cause.message()));
    report.mutable_failure()->set_bad_input(IsBadInput(cause) || absl::IsNotFound(cause));
  }
  Send(std::move(report));
}

void Reporter::SendDisagreement(const v1::Disagreement& disagreement) {
  v1::TaskReport report;
  report.set_outcome(v1::OUTCOME_DISAGREED);
  *report.mutable_disagreement() = disagreement;
  Send(std::move(report));
}

void Reporter::Write(const std::stop_token& stop) {
  for (bool last = false; !last;) {
    std::unique_lock lock(mutex_);
    news_.wait_for(lock, stop, std::chrono::milliseconds(250), [&] { return !unsent_.empty(); });
    last = stop.stop_requested();
    std::deque<v1::TaskReport> reports = std::exchange(unsent_, {});
    if (reports.empty()) reports.emplace_back().set_generation(generation_);
    lock.unlock();
    for (const v1::TaskReport& report : reports) {
      if (!channel_.WriteAll(Frame(report)).ok()) return;
    }
  }
}

}  // namespace lockstep::worker
