#include "cli/output/follow.h"

#include <cmath>

#include <absl/strings/str_format.h>

#include "base/signals.h"
#include "base/text.h"
#include "cli/output/terminal.h"
#include "job/events.h"
#include "job/state.h"

namespace lockstep::cli {
namespace {

void ShowStatusLine(const v1::Job& job, ProgressDisplay& display) {
  const v1::Progress& progress = job.progress();
  if (!job.waiting_for().empty()) return display.Status("waiting for " + job.waiting_for(), -1, "");
  if (progress.steps() == 0 || progress.samples_per_second() == 0)
    return display.Status("starting", -1, "");
  const auto samples_left =
      static_cast<double>(progress.total_steps() - progress.steps()) * job.spec().batch_size();
  display.Status(
      absl::StrCat("epoch ", progress.epoch(), "/", progress.total_epochs()),
      static_cast<double>(progress.steps()) / static_cast<double>(progress.total_steps()),
      absl::StrFormat("%s/%s  loss %.4f  %s  %s left  %s", WithCommas(progress.steps()),
                      WithCommas(progress.total_steps()), progress.train_loss(),
                      job::SpeedOf(progress),
                      FormatDuration(samples_left / progress.samples_per_second()),
                      job::DescribeSteps(progress)));
}

}  // namespace

absl::Status Follower::Run(const rpc::CoordinatorClient& client, bool any_pause) {
  ProgressDisplay display;
  // The timeout runs from the first failure, not the last update: Ctrl-Z may have come between
  // them.
  Instant first_failure;
  int failures = 0;
  bool paused = false;
  const auto on_update = [&](const v1::WatchJobResponse& update) {
    job_ = update.job();
    failures = 0;
    for (const v1::JobEvent& event : update.events()) {
      if (event.has_output()) display.Line(absl::StrCat(event.worker(), ": ", event.output()));
      if (!event.has_output() && !event.has_detail()) display.Line(job::DescribeEvent(event));
      shown_events_ = event.sequence();
    }
    if (job::HasEnded(job_.state())) return absl::OkStatus();
    paused = (any_pause ? job_.state() == v1::JOB_STATE_PAUSED : job::HasPausedItself(job_)) &&
             !job::FillsUpdate(update.events());
    if (paused) return absl::CancelledError("paused");
    ShowStatusLine(job_, display);
    return on_poll_();
  };
  while (true) {
    v1::WatchJobRequest request;
    request.set_id(job_.id());
    request.set_after_sequence(shown_events_);
    absl::Status status = client.Watch(request, on_update);
    if (paused) return absl::OkStatus();
    if (!absl::IsUnavailable(status)) return status;
    if (failures++ == 0) first_failure = Now();
    if (Now() - first_failure > std::chrono::minutes(1)) return status;
    RETURN_IF_ERROR(on_poll_());
    display.Status(status.message(), -1, "trying again");
    if (WaitForStop(std::chrono::milliseconds(200))) return absl::CancelledError("stopped");
  }
}

}  // namespace lockstep::cli
