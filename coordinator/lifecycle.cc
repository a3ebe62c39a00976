#include "coordinator/lifecycle.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::coordinator {
namespace {

// A job fails once this many generations in a row have ended without getting further.
constexpr int kMaxSetbacks = 5;

}  // namespace

void Transition::Add(v1::JobEvent event) {
  record_.set_events(record_.events() + 1);
  event.set_sequence(record_.events());
  if (event.time() == 0) event.set_time(UnixSeconds());
  events_.push_back(std::move(event));
}

void Transition::Note(const std::string& text) {
  v1::JobEvent event;
  event.set_note(Printable(text));
  Add(std::move(event));
}

void Transition::Leave(v1::JobState next) {
  record_.mutable_job()->set_state(next);
  record_.mutable_job()->clear_waiting_for();
  if (next != v1::JOB_STATE_QUEUED) record_.mutable_job()->set_finished_at(UnixSeconds());
  record_.clear_workers();
  record_.clear_servers();
}

void Transition::Start(const std::vector<v1::Node>& workers, const std::vector<v1::Node>& servers) {
  record_.set_generation(record_.generation() + 1);
  record_.set_task_events(0);
  record_.mutable_workers()->Assign(workers.begin(), workers.end());
  record_.mutable_servers()->Assign(servers.begin(), servers.end());
  v1::Job& job = *record_.mutable_job();
  job.set_state(v1::JOB_STATE_RUNNING);
  job.clear_waiting_for();
  job.clear_progress();
  job.set_workers(record_.workers_size());
  job.set_servers(record_.servers_size());
  if (job.started_at() == 0) {
    job.set_started_at(UnixSeconds());
  } else {
    job.set_recoveries(job.recoveries() + 1);
  }
  Note(absl::StrCat(job.recoveries() == 0 ? "started" : "replaying from the start", " on ",
                    Count(job.workers(), "worker"),
                    servers.empty() ? "" : " and " + Count(job.servers(), "parameter server")));
}

void Transition::Report(const v1::TaskReport& report) {
  v1::Job& job = *record_.mutable_job();
  const int64_t first_generation = record_.generation() - job.recoveries();
  if (report.generation() < first_generation || report.generation() > record_.generation()) return;
  const bool current =
      job.state() == v1::JOB_STATE_RUNNING && report.generation() == record_.generation();
  // Every worker has the same figures, so one speaks for all.
  const bool speaker = current && report.rank() == 0;
  if (speaker) {
    if (report.has_progress() && report.progress().steps() >= job.progress().steps()) {
      *job.mutable_progress() = report.progress();
    }
    for (const v1::JobEvent& event : report.events()) {
      if (event.sequence() <= record_.task_events()) continue;
      record_.set_task_events(event.sequence());
      Add(event);
    }
  }

  if (report.outcome() == v1::OUTCOME_FAILED) {
    // Even from an earlier generation: a peer may have reported losing this worker first.
    *job.mutable_failure() = report.failure();
    job.mutable_failure()->set_message(Printable(report.failure().message()));
    if (report.progress().steps() > job.progress().steps())
      *job.mutable_progress() = report.progress();
    Leave(v1::JOB_STATE_FAILED);
  } else if (report.outcome() == v1::OUTCOME_INTERRUPTED && current) {
    Interrupt(report.failure().message());
  } else if (report.outcome() == v1::OUTCOME_SUCCEEDED && speaker) {
    job.set_weights_sha256(report.weights_sha256());
    Leave(v1::JOB_STATE_SUCCEEDED);
  }
}

void Transition::Interrupt(const std::string& cause) {
  const int64_t reached = record_.job().progress().steps();
  record_.set_setbacks(reached > record_.furthest_step() ? 1 : record_.setbacks() + 1);
  record_.set_furthest_step(std::max(reached, record_.furthest_step()));
  Note("interrupted: " + cause);
  if (record_.setbacks() < kMaxSetbacks) return Leave(v1::JOB_STATE_QUEUED);
  record_.mutable_job()->mutable_failure()->set_message(Printable(absl::StrCat(
      "interrupted ", kMaxSetbacks, " times without getting further; the last time, ", cause)));
  Leave(v1::JOB_STATE_FAILED);
}

void Transition::Cancel() { Leave(v1::JOB_STATE_CANCELLED); }

}  // namespace lockstep::coordinator
