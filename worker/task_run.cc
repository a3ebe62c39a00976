#include "worker/task_run.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/signals.h"
#include "base/text.h"
#include "worker/frames.h"

namespace lockstep::worker {
namespace {

using std::chrono_literals::operator""s;

// A live trainer speaks twice a second, however long its steps take.
constexpr auto kSilenceLimit = 30s;
constexpr int kEventsInReport = 2000;
// While the coordinator is down. Logged steps get half of the room, so evaluations outlast them.
constexpr int kMaxUnsentEvents = 200'000;

bool WorthRetrying(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

}  // namespace

TaskRun::TaskRun(v1::TrainerOrders orders, const rpc::CoordinatorClient& coordinator)
    : orders_(std::move(orders)), coordinator_(coordinator) {
  Log("job ", task().job(), ": starting as worker ", task().rank(), " of ", task().workers());
}

void TaskRun::Advance(Duration timeout) {
  if (!trainer_ && !has_outcome()) {
    const absl::Status launched = Launch();
    if (!launched.ok() && !WorthRetrying(launched))
      End(v1::OUTCOME_INTERRUPTED, launched.message());
  }
  const bool listening = trainer_ && !has_outcome();
  if (listening) Listen(timeout);
  const bool delivered = Deliver().ok();
  if (!listening && !(delivered && has_outcome())) WaitForStop(timeout);
}

void TaskRun::Abandon() {
  if (done_) return;
  if (trainer_ && !has_outcome()) Listen(0s);
  if (unsent_.outcome() == v1::OUTCOME_FAILED) Deliver().IgnoreError();
  Log("job ", task().job(), ": stopped");
}

absl::Status TaskRun::Launch() {
  if (!folder_) {
    ASSIGN_OR_RETURN(TemporaryFolder folder, TemporaryFolder::Create());
    orders_.set_folder(folder_.emplace(std::move(folder)).path());
  }
  if (!task().start_weights_sha256().empty()) {
    RETURN_IF_ERROR(
        coordinator_.Download(task().start_weights_sha256(), folder_->path() / kStartWeightsFile));
  }
  ASSIGN_OR_RETURN(trainer_, ChildProcess::Start({.arguments = {"lockstep", "trainer"}}));
  last_heard_ = Now();
  return trainer_->channel().WriteAll(Frame(orders_));
}

void TaskRun::Listen(Duration timeout) {
  absl::StatusOr<std::string> bytes = trainer_->Read(timeout);
  for (; bytes.ok() && !bytes->empty(); bytes = trainer_->Read(0s)) {
    last_heard_ = Now();
    received_ += *bytes;
    for (v1::TaskReport report; TakeFrame(received_, report);) Absorb(report);
  }
  if (has_outcome()) return;
  if (!bytes.ok()) {
    End(v1::OUTCOME_INTERRUPTED, "the trainer " + trainer_->Wait(5s).value_or("closed its output"));
  } else if (Now() - last_heard_ > kSilenceLimit) {
    trainer_->Signal(SIGKILL);
    End(v1::OUTCOME_INTERRUPTED, "the trainer froze");
  }
}

void TaskRun::Absorb(const v1::TaskReport& report) {
  if (report.has_progress()) progress_ = report.progress();
  // Rank 0 speaks for the job.
  if (task().rank() == 0) {
    if (report.has_progress()) *unsent_.mutable_progress() = progress_;
    for (const v1::JobEvent& event : report.events()) {
      if (unsent_.events_size() < kMaxUnsentEvents / (event.has_logged() ? 2 : 1))
        *unsent_.add_events() = event;
    }
  }
  if (report.outcome() == v1::OUTCOME_UNSPECIFIED) return;
  unsent_.set_outcome(report.outcome());
  *unsent_.mutable_progress() = progress_;
  *unsent_.mutable_failure() = report.failure();
  // Workers can differ in their files, so say whose these are.
  if (report.failure().message().starts_with("data."))
    End(report.outcome(), report.failure().message());
}

void TaskRun::End(v1::Outcome outcome, std::string_view cause) {
  unsent_.set_outcome(outcome);
  unsent_.mutable_failure()->set_message(
      Printable(absl::StrCat(cause, " (worker ", HostName(), "/", getpid(), ")")));
}

absl::Status TaskRun::Deliver() {
  if (!has_outcome() && !unsent_.has_progress() && unsent_.events().empty())
    return absl::OkStatus();
  if (unsent_.outcome() == v1::OUTCOME_SUCCEEDED && task().rank() == 0 &&
      unsent_.weights_sha256().empty()) {
    const absl::StatusOr<std::string> sha256 =
        coordinator_.Upload(folder_->path() / kFinalWeightsFile);
    if (WorthRetrying(sha256.status())) return sha256.status();
    if (sha256.ok()) {
      unsent_.set_weights_sha256(*sha256);
    } else {
      End(v1::OUTCOME_FAILED,
          absl::StrCat("cannot store the weights (", sha256.status().message(), ")"));
    }
  }

  const auto send = [&](v1::TaskReport report) {
    report.set_job(task().job());
    report.set_generation(task().generation());
    report.set_rank(task().rank());
    return coordinator_.Report(report);
  };
  while (unsent_.events_size() > kEventsInReport) {
    v1::TaskReport part;
    part.mutable_events()->Assign(unsent_.events().begin(),
                                  unsent_.events().begin() + kEventsInReport);
    RETURN_IF_ERROR(send(std::move(part)));
    unsent_.mutable_events()->DeleteSubrange(0, kEventsInReport);
  }
  RETURN_IF_ERROR(send(unsent_));
  done_ = has_outcome();
  if (!done_) {
    unsent_.Clear();
  } else if (unsent_.outcome() == v1::OUTCOME_SUCCEEDED) {
    Log("job ", task().job(), ": finished");
  } else {
    Log("job ", task().job(), ": ", unsent_.failure().message());
  }
  return absl::OkStatus();
}

}  // namespace lockstep::worker
