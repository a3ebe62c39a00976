#include "worker/task_run.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "worker/frames.h"
#include "worker/outbox.h"

namespace lockstep::worker {

using std::chrono_literals::operator""s;

TaskRun::TaskRun(v1::TrainerOrders orders, const rpc::CoordinatorClient& coordinator,
                 const WakeUp& wake_up)
    : orders_(std::move(orders)),
      uploader_(task(), folder_.ok() ? folder_->path() : Path(), coordinator, wake_up) {
  Log("job ", task().job(), ": getting ready");
}

void TaskRun::Advance(const v1::Task& task) {
  if (ended_) return;
  if (task.generation() != this->task().generation()) {
    *orders_.mutable_task() = task;
    Log("job ", task.job(), ": worker ", task.rank(), " of ", task.workers());
    // If the trainer has died, Listen finds that out.
    if (trainer_) trainer_->channel().WriteAll(Frame(task)).IgnoreError();
  }
  if (trainer_) Listen();
  const std::optional<absl::Status> fetched = uploader_.fetched();
  if (trainer_ || ended_ || !fetched) return;
  if (!fetched->ok()) {
    End(v1::OUTCOME_FAILED,
        absl::StrCat("cannot fetch what the job starts from: ", fetched->message()));
  } else if (const absl::Status launched = Launch(); !launched.ok()) {
    End(v1::OUTCOME_INTERRUPTED, launched.message());
  }
}

absl::Status TaskRun::Launch() {
  RETURN_IF_ERROR(folder_.status());
  orders_.set_folder(folder_->path());
  ASSIGN_OR_RETURN(trainer_, ChildProcess::Start(
                                 {.arguments = {"lockstep", "trainer"}, .capture_errors = true}));
  received_.clear();
  last_listened_ = last_heard_ = Now();
  return trainer_->channel().WriteAll(Frame(orders_));
}

void TaskRun::LogToJob(const std::string& text) {
  Log("job ", task().job(), ": ", text);
  v1::TaskReport report;
  report.set_generation(generation_);
  report.add_events()->set_detail(Printable(text));
  uploader_.Post(std::move(report));
}

void TaskRun::ForwardOutput(bool last) {
  if (!trainer_) return;
  std::vector<std::string> lines = output_.Add(trainer_->ReadErrors());
  if (last) std::ranges::move(output_.Finish(), std::back_inserter(lines));
  if (lines.empty()) return;
  v1::TaskReport report;
  report.set_generation(generation_);
  for (const std::string& line : lines) {
    Log("job ", task().job(), ": trainer: ", line);
    report.add_events()->set_output(line);
  }
  uploader_.Post(std::move(report));
}

void TaskRun::Listen() {
  ForwardOutput(/*last=*/false);
  const Duration limit = FromSeconds(std::max(2., task().heartbeat_timeout_seconds()));
  // If this process was paused, so may the trainer have been.
  if (Now() - std::exchange(last_listened_, Now()) > limit / 2) last_heard_ = Now();
  absl::StatusOr<std::string> bytes = trainer_->Read(0s);
  for (; bytes.ok() && !bytes->empty(); bytes = trainer_->Read(0s)) {
    last_heard_ = Now();
    received_ += *bytes;
    for (v1::TaskReport report; TakeFrame(received_, report);) HandleReport(report);
  }
  if (ended_ || std::exchange(retired_, false)) {
    trainer_.reset();
  } else if (!bytes.ok()) {
    End(v1::OUTCOME_INTERRUPTED, "the trainer " + trainer_->Wait(5s).value_or("closed its output"));
  } else if (Now() - last_heard_ > (generation_ == 0 ? std::max<Duration>(limit, 30s) : limit)) {
    End(v1::OUTCOME_INTERRUPTED, "the trainer froze");
  }
}

void TaskRun::HandleReport(v1::TaskReport report) {
  generation_ = report.generation();
  if (report.has_progress()) progress_ = report.progress();
  if (report.has_worker_stats()) Add(report.worker_stats(), worker_stats_);
  report.clear_worker_stats();
  const v1::Outcome outcome = report.outcome();
  // The coordinator ignores whatever follows the outcome.
  if (outcome == v1::OUTCOME_FAILED || outcome == v1::OUTCOME_SUCCEEDED)
    ForwardOutput(/*last=*/true);
  if (outcome == v1::OUTCOME_RETIRED) {
    LogToJob("replacing the trainer, to free what earlier generations left");
    retired_ = true;
    report.clear_outcome();
  } else if (outcome == v1::OUTCOME_SUCCEEDED) {
    LogToJob("finished");
  } else if (report.has_failure()) {
    LogToJob(report.failure().message());
  }
  ended_ |= outcome == v1::OUTCOME_FAILED || outcome == v1::OUTCOME_INTERRUPTED;
  if (report.rank() != 0) report.clear_progress();
  if (ended_ && progress_.steps() > 0) *report.mutable_progress() = progress_;
  if (report.has_progress() || !report.events().empty() || !report.traits().empty() ||
      !report.checkpoints().empty() || !report.checkpoint_error().empty() || report.has_curve() ||
      report.has_details() || report.outcome() != v1::OUTCOME_UNSPECIFIED) {
    uploader_.Post(std::move(report));
  }
}

void TaskRun::End(v1::Outcome outcome, std::string_view cause) {
  ForwardOutput(/*last=*/true);
  LogToJob(std::string(cause));
  v1::TaskReport report;
  report.set_generation(generation_);
  report.set_outcome(outcome);
  report.mutable_failure()->set_message(Printable(cause));
  uploader_.Post(std::move(report));
  ended_ = true;
  trainer_.reset();
}

}  // namespace lockstep::worker
