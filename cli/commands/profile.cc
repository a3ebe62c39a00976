#include <google/protobuf/json/json.h>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/output/describe_profile.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "cli/s3/inputs.h"
#include "history/job_store.h"
#include "telemetry/diagnosis.h"

namespace lockstep::cli {
namespace {

Result Show(const v1::Profile& profile, const std::string& trace, bool json) {
  if (profile.workers().empty()) {
    return absl::FailedPreconditionError("the job has timed no steps; it needs two, and log.track");
  }
  Print(json ? ProfileJson(profile, trace) : DescribeProfile(profile));
  if (!trace.empty()) PrintError(absl::StrCat("open ", trace, " in Perfetto or chrome://tracing"));
  return Exit::kDone;
}

Result ProfileFolder(const Path& folder, bool json) {
  const bool traced = Exists(folder / kProfileFile);
  if (!traced && !RunFolder::IsOne(folder))
    return BadInput(folder.string(), " is not a run's folder");
  const Path file = folder / (traced ? kProfileFile : kSummaryFile);
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 64 << 20));
  // A summary has its step times as a Progress does.
  v1::Profile profile;
  v1::Progress progress;
  google::protobuf::Message& message =
      traced ? static_cast<google::protobuf::Message&>(profile) : progress;
  if (!google::protobuf::json::JsonStringToMessage(traced ? text : OnlyField(text, "step_times"),
                                                   &message, {.ignore_unknown_fields = !traced})
           .ok() ||
      (traced && profile.format_version() != 1)) {
    return BadInput(file.string(), ": is damaged, or from a later version of lockstep");
  }
  return traced ? Show(profile, folder / kTraceFile, json)
                : Show(telemetry::RunningProfile(progress), "", json);
}

// Returns once the job has a new trace, or can get none.
absl::Status AwaitTrace(history::Runs& runs, int64_t steps, v1::Job& job) {
  const std::string before = job.trace_sha256();
  RETURN_IF_ERROR(runs.Ask(job.id(), history::Runs::Action::kProfile, steps));
  const Instant asked = Now();
  ProgressDisplay display;
  int64_t reached = job.progress().steps();
  for (Instant last_step = Now(); job.state() == v1::JOB_STATE_RUNNING;) {
    display.Status("tracing " + Count(steps, "step"), -1, "");
    if (WaitForStop(std::chrono::milliseconds(100)))
      return absl::CancelledError("stopped waiting for the trace");
    ASSIGN_OR_RETURN(job, runs.Get(job.id()));
    // A local run takes a moment to hear the request.
    if (!job.tracing() &&
        (job.trace_sha256() != before || Now() - asked > std::chrono::seconds(10)))
      break;
    if (std::exchange(reached, job.progress().steps()) != job.progress().steps()) last_step = Now();
    if (Now() - last_step > std::chrono::minutes(10)) {
      return absl::DeadlineExceededError("the job has taken no step in 10 minutes");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Result Profile(const ClientOptions& options, const ProfileOptions& wanted) {
  ASSIGN_OR_RETURN(const std::string folder, LocalRunFolder(wanted.target, RunPart::kResults));
  if (Exists(folder) || history::NumberOf(folder) == 0) return ProfileFolder(folder, options.json);
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(runs->Get(wanted.target)));
  if (job.state() == v1::JOB_STATE_RUNNING) {
    RETURN_IF_ERROR(AwaitTrace(*runs, wanted.steps, job));
  }
  ASSIGN_OR_RETURN(const v1::JobDetails details, runs->Details(job.id()));
  if (!details.has_profile())
    return Show(telemetry::RunningProfile(job.progress()), "", options.json);
  for (const history::RunFile& file : runs->Files(job)) {
    if (file.name != kTraceFile) continue;
    ASSIGN_OR_RETURN(PendingFile copy,
                     At("--out", PendingFile::In(RealPath(wanted.out).parent_path())));
    RETURN_IF_ERROR(
        runs->Read(job, file, [&](std::string_view chunk) { return copy.Append(chunk); }));
    RETURN_IF_ERROR(At("--out", copy.Commit(wanted.out)));
    return Show(details.profile(), wanted.out, options.json);
  }
  return Show(details.profile(), "", options.json);
}

}  // namespace lockstep::cli
