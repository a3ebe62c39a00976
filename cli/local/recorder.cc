#include "cli/local/recorder.h"

#include <utility>

#include <absl/strings/str_format.h>

#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "history/cluster_runs.h"
#include "job/changes.h"
#include "job/message_json.h"
#include "job/state.h"

namespace lockstep::cli {

Recorder::Recorder(const rpc::CoordinatorClient& client, const std::string& id, Path folder,
                   history::LocalRun* entry)
    : client_(client),
      source_(history::NewClusterRuns(client)),
      folder_(std::move(folder)),
      entry_(entry),
      for_folder_(id),
      for_entry_(id) {}

void Recorder::UpdateIfDue(const v1::Job& job) {
  const bool news = job.state() != last_seen_.state() || job.tracing() != last_seen_.tracing() ||
                    job.progress().eval().loss() != last_seen_.progress().eval().loss();
  if (Now() - last_update_ >= std::chrono::milliseconds(news ? 200 : 900)) Update(job);
}

void Recorder::Update(const v1::Job& job) {
  absl::Status status = FollowRollbacks(job);
  status.Update(CopyCurves(job));
  status.Update(CopyTrace(job));
  if (entry_ != nullptr) status.Update(CopyToEntry(job));
  last_seen_ = job;
  last_update_ = Now();
  // Whoever follows the job knows of a lost coordinator, or of a stop.
  if (status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status) ||
      std::exchange(warned_, true))
    return;
  PrintError(absl::StrCat("warning: cannot record the run: ", status.message()));
}

absl::Status Recorder::FollowRollbacks(const v1::Job& job) {
  for (; rollbacks_ < job.rollbacks_size(); ++rollbacks_) {
    const int64_t steps = job.rollbacks(rollbacks_);
    // TensorBoard's file is written anew.
    event_file_.reset();
    for_folder_.GoBackTo(0);
    for_entry_.GoBackTo(steps);
    if (entry_ != nullptr) {
      RETURN_IF_ERROR(
          entry_->Save(last_seen_.id().empty() ? job : last_seen_, {.kept_steps = steps}));
    }
  }
  return absl::OkStatus();
}

absl::Status Recorder::CopyCurves(const v1::Job& job) {
  return for_folder_.ReadNew(*source_, [&](const v1::GetCurvesResponse& page) -> absl::Status {
    if (!event_file_) {
      // TensorBoard reads a folder's files in the order of their names.
      const std::string name = absl::StrFormat("events.out.tfevents.%.6f.job-%d",
                                               job.submitted_at(), history::NumberOf(job.id()));
      ASSIGN_OR_RETURN(event_file_,
                       telemetry::EventFile::Create(folder_ / "tensorboard" / name,
                                                    job.submitted_at(), job::Settings(job.spec())));
    }
    return At((folder_ / "tensorboard").string(),
              event_file_->Add(page.curve(), page.evaluations()));
  });
}

absl::Status Recorder::CopyTrace(const v1::Job& job) {
  if (job.trace_sha256().empty() || job.trace_sha256() == copied_trace_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::JobDetails details, source_->Details(job.id()));
  RETURN_IF_ERROR(client_.Download(job.trace_sha256(), folder_ / kTraceFile));
  RETURN_IF_ERROR(WriteFileAtomically(folder_ / kProfileFile, job::MessageJson(details.profile())));
  copied_trace_ = job.trace_sha256();
  return absl::OkStatus();
}

absl::Status Recorder::CopyToEntry(const v1::Job& job) {
  // Until the rest is in, nobody is to take the job for ended.
  const v1::Job& meanwhile =
      job::HasEnded(job.state()) && !last_seen_.id().empty() ? last_seen_ : job;
  const auto copy_history = [&]() -> absl::Status {
    RETURN_IF_ERROR(for_entry_.ReadNew(*source_, [&](const v1::GetCurvesResponse& page) {
      return entry_->Save(meanwhile, {.curve = page.curve()});
    }));
    history::News news;
    do {
      ASSIGN_OR_RETURN(news.events, source_->Events(job.id(), copied_events_));
      if (news.events.empty()) break;
      ASSIGN_OR_RETURN(news.details, source_->Details(job.id()));
      RETURN_IF_ERROR(entry_->Save(meanwhile, news));
      copied_events_ = news.events.back().sequence();
    } while (job::FillsUpdate(news.events));
    if (!job::HasEnded(job.state())) return absl::OkStatus();
    // The last predictions may have come after the last event.
    ASSIGN_OR_RETURN(const v1::JobDetails details, source_->Details(job.id()));
    return entry_->Save(meanwhile, {.details = details});
  };
  absl::Status status = copy_history();
  status.Update(entry_->Save(job, {}));
  return status;
}

}  // namespace lockstep::cli
