#include "worker/uploader.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "job/checkpoint_parts.h"
#include "job/retention.h"
#include "rpc/checkpoint_download.h"
#include "worker/frames.h"
#include "worker/outbox.h"
#include "worker/uploads.h"

namespace lockstep::worker {
namespace {

// While the coordinator is down. Logged steps get half of the room, so evaluations outlast them.
constexpr int kMaxUnsentEvents = 200'000;
constexpr int kMaxUnsentSteps = 5'000'000;
constexpr std::chrono::milliseconds kShortPause(50);

}  // namespace

Uploader::Uploader(v1::Task task, Path folder, const rpc::CoordinatorClient& coordinator,
                   const WakeUp& wake_up)
    : task_(std::move(task)),
      folder_(std::move(folder)),
      coordinator_(coordinator.WithStop([this] { return closing_.load(); })),
      wake_up_(wake_up),
      thread_([this](const std::stop_token& stop) { Work(stop); }) {}

Uploader::~Uploader() {
  closing_ = true;
  on_close_.Ring();
}

std::optional<absl::Status> Uploader::fetched() {
  const std::scoped_lock lock(mutex_);
  return fetched_;
}

void Uploader::Post(v1::TaskReport report) {
  const std::scoped_lock lock(mutex_);
  for (v1::JobEvent& event : std::exchange(*report.mutable_events(), {})) {
    if (unsent_events_ >= kMaxUnsentEvents / (event.has_logged() ? 2 : 1)) continue;
    ++unsent_events_;
    event.set_sequence(++events_);
    if (event.time() == 0) event.set_time(UnixSeconds());
    *report.add_events() = std::move(event);
  }
  if (unsent_steps_ >= kMaxUnsentSteps) report.clear_curve();
  unsent_steps_ += report.curve().steps_size();
  const job::Checkpoints added = std::exchange(*report.mutable_checkpoints(), {});
  if (!added.empty() && !unsent_.empty()) unsent_.back().clear_checkpoint_error();
  job::Checkpoints& waiting = *Enqueue(report, unsent_).mutable_checkpoints();
  for (const v1::Checkpoint& checkpoint : added) {
    for (const v1::Checkpoint& old : job::Retain(task_.spec().checkpoint(), checkpoint, waiting)) {
      for (const std::string& name : job::FilesOf(old)) RemoveFile(folder_ / name);
    }
  }
  posted_.notify_one();
}

bool Uploader::Sleep(Duration pause) const {
  if (!closing_) on_close_.Wait(pause);
  return !closing_;
}

absl::Status Uploader::Retry(const std::function<absl::Status()>& attempt) const {
  for (RetryWarning warning;;) {
    absl::Status status = attempt();
    if (absl::IsUnavailable(status)) warning.Note("job " + task_.job(), status);
    const bool is_transient = absl::IsUnavailable(status) || absl::IsCancelled(status);
    if (!is_transient || !Sleep(kShortPause)) return status;
  }
}

absl::Status Uploader::Fetch() {
  const auto download = [&](const std::string& sha256, const char* name) {
    return Retry([&] { return coordinator_.Download(sha256, folder_ / name); });
  };
  if (!task_.data_sha256().empty()) {
    RETURN_IF_ERROR(Retry([&]() -> absl::Status {
      ASSIGN_OR_RETURN(held_upload_, HoldUpload(task_.data_sha256(), coordinator_));
      return absl::OkStatus();
    }));
  }
  const bool has_base = task_.spec().model().has_lora() && !task_.start_weights_sha256().empty();
  if (has_base) {
    RETURN_IF_ERROR(Retry([&]() -> absl::Status {
      ASSIGN_OR_RETURN(held_base_, HoldBase(task_.start_weights_sha256(), coordinator_));
      return absl::OkStatus();
    }));
  }
  for (const v1::Checkpoint& checkpoint : task_.checkpoints()) {
    absl::Status status = Retry([&] {
      return rpc::DownloadCheckpoint(coordinator_, checkpoint, folder_ / kOwnCheckpointFile);
    });
    if (!absl::IsDataLoss(status) && !absl::IsNotFound(status)) return status;
    if (task_.rank() != 0) continue;
    v1::TaskReport report;
    report.add_events()->set_note(absl::StrCat("warning: the checkpoint of step ",
                                               checkpoint.steps(),
                                               " is damaged or missing; going further back"));
    Post(std::move(report));
  }
  if (!task_.resume_sha256().empty()) {
    return download(task_.resume_sha256(), kSubmittedCheckpointFile);
  }
  if (has_base || task_.start_weights_sha256().empty()) return absl::OkStatus();
  return download(task_.start_weights_sha256(), kStartWeightsFile);
}

absl::Status Uploader::Upload(const Path& file, std::string& sha256) const {
  return Retry([&]() -> absl::Status {
    ASSIGN_OR_RETURN(sha256, coordinator_.Upload(file));
    return absl::OkStatus();
  });
}

void Uploader::UploadFiles(v1::TaskReport& report) const {
  std::string error;
  for (v1::Checkpoint& checkpoint : std::exchange(*report.mutable_checkpoints(), {})) {
    auto& parts = *checkpoint.mutable_parts();
    const auto own = std::ranges::find_if_not(parts, &std::string::empty);
    std::string& name = own != parts.end() ? *own : *checkpoint.mutable_sha256();
    const Path file = folder_ / std::exchange(name, "");
    const absl::Status status = Upload(file, name);
    RemoveFile(file);
    error = status.ok() ? ""
                        : absl::StrCat("cannot save step ", checkpoint.steps(),
                                       " on the coordinator: ", status.message());
    // The other parts must not wait for one that has failed.
    if (status.ok() || !parts.empty()) *report.add_checkpoints() = std::move(checkpoint);
  }
  if (report.checkpoint_error().empty()) report.set_checkpoint_error(Printable(error));

  if (!report.trace_sha256().empty()) {
    const Path file = folder_ / report.trace_sha256();
    // The analysis is still worth having.
    if (!Upload(file, *report.mutable_trace_sha256()).ok()) report.clear_trace_sha256();
    RemoveFile(file);
  }
}

void Uploader::UploadWeights(v1::TaskReport& report) {
  const auto upload = [&] {
    return Upload(folder_ / kFinalWeightsFile, *report.mutable_weights_sha256());
  };
  absl::Status status = upload();
  if (absl::IsResourceExhausted(status)) {
    SendAhead(report, absl::StrCat("warning: the coordinator cannot store the weights (",
                                   status.message(), "); trying again for an hour"));
  }
  const Instant deadline = Now() + std::chrono::hours(1);
  // Each attempt sends the whole file, and for a moment takes what room the disk has left.
  for (Duration pause = std::chrono::milliseconds(500);
       absl::IsResourceExhausted(status) && Now() < deadline && Sleep(pause);
       pause = std::min<Duration>(2 * pause, std::chrono::seconds(30))) {
    status = upload();
  }
  if (status.ok()) return;
  report.set_outcome(v1::OUTCOME_FAILED);
  report.mutable_failure()->set_message(
      Printable(absl::StrCat("cannot store the weights: ", status.message())));
}

void Uploader::SendAhead(v1::TaskReport& report, const std::string& note) {
  v1::TaskReport ahead = report;
  ahead.clear_outcome();
  v1::JobEvent& event = *ahead.add_events();
  event.set_note(Printable(note));
  {
    const std::scoped_lock lock(mutex_);
    event.set_sequence(++events_);
  }
  Send(ahead);
  // Events and curves are taken once, however often they come.
  report.clear_checkpoints();
  report.clear_details();
  report.clear_trace_sha256();
}

void Uploader::Send(const v1::TaskReport& report) const {
  const auto send = [&](const v1::TaskReport& part) {
    // A coordinator that cannot store the report now may be able to later.
    return Retry([&] {
      const absl::Status status = coordinator_.Report(part);
      return absl::IsInternal(status) ? absl::UnavailableError(status.message()) : status;
    });
  };
  for (const v1::TaskReport& part : Split(report)) {
    const absl::Status status = send(part);
    if (status.ok() || closing_) continue;
    Warn("job ", task_.job(), ": the coordinator refuses a report: ", status.message());
    // The job must still learn of its checkpoints and its end.
    v1::TaskReport essentials = part;
    essentials.clear_events();
    essentials.clear_curve();
    essentials.clear_details();
    send(essentials).IgnoreError();
  }
}

void Uploader::Work(const std::stop_token& stop) {
  const absl::Status fetched = folder_.empty() ? absl::OkStatus() : Fetch();
  std::unique_lock lock(mutex_);
  fetched_ = fetched;
  wake_up_.Ring();
  while (!closing_ && posted_.wait(lock, stop, [&] { return !unsent_.empty(); })) {
    v1::TaskReport report = std::move(unsent_.front());
    unsent_.pop_front();
    unsent_events_ -= report.events_size();
    unsent_steps_ -= report.curve().steps_size();
    lock.unlock();
    report.set_job(task_.job());
    report.set_ticket(task_.ticket());
    UploadFiles(report);
    if (report.outcome() == v1::OUTCOME_SUCCEEDED) UploadWeights(report);
    if (!task_.data_sha256().empty()) KeepUpload(task_.data_sha256());
    Send(report);
    lock.lock();
  }
}

}  // namespace lockstep::worker
