#include "cli/local/local_trials.h"

#include <utility>

#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "history/background_command.h"
#include "job/state.h"

namespace lockstep::cli {

std::vector<std::string> SettingsOfTrial(const v1::SweepSpec& spec, int number,
                                         std::vector<std::string> common,
                                         const std::vector<std::string>& own) {
  const std::string name =
      absl::StrReplaceAll(Printable(spec.name().substr(0, 190)), {{"'", "''"}});
  common.insert(common.begin(), absl::StrCat("name='", name, "-", number, "'"));
  common.insert(common.end(), own.begin(), own.end());
  return common;
}

absl::Status LocalTrials::Start(const v1::Sweep& sweep, const v1::SweepTrial& trial) {
  Child child = {Path(sweep.folder()) / absl::StrCat("trial-", trial.number()), UnixSeconds()};
  std::vector<std::string> arguments = {"lockstep",
                                        "train",
                                        sweep.spec().job(),
                                        "--snapshot=" + entry_.job_snapshot().string(),
                                        "--out=" + child.folder.string(),
                                        absl::StrCat("--threads=", threads_)};
  for (const std::string& setting : SettingsOfTrial(
           sweep.spec(), trial.number(), {sweep.settings().begin(), sweep.settings().end()},
           {trial.settings().begin(), trial.settings().end()})) {
    arguments.push_back("--set=" + setting);
  }
  ASSIGN_OR_RETURN(child.process, ChildProcess::Start({.arguments = std::move(arguments),
                                                       .signal_when_orphaned = SIGTERM,
                                                       .capture_errors = true}));
  children_[trial.number()] = std::move(child);
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> LocalTrials::Look(const v1::Sweep& sweep, const v1::SweepTrial& trial) {
  Child& child = children_[trial.number()];
  if (child.process) {
    const bool gone = child.process->Wait({}).has_value();
    child.process->Read({}).IgnoreError();
    if (const std::string text = child.process->ReadErrors(); !text.empty())
      child.last_error = history::LastErrorIn(text);
    if (gone) child.process.reset();
  }
  if (child.job.empty()) {
    ASSIGN_OR_RETURN(const auto found, history::FindRunIn(runs_, child.folder, child.started_at));
    if (found) {
      RETURN_IF_ERROR(entry_.Mark(found->id(), history::TrialOf(sweep, trial)));
      child.job = found->id();
    }
  }
  ASSIGN_OR_RETURN(v1::Job job, child.job.empty() ? v1::Job() : runs_.Get(child.job));
  if (child.process) {
    // It has not ended until it has closed its cluster.
    if (job::HasEnded(job.state())) job.set_state(v1::JOB_STATE_RUNNING);
    return job;
  }
  // Only a job that its coordinator has accepted has a version, and has said how it ended.
  if (job.version().empty()) {
    job.set_state(child.stopped ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED);
    job.mutable_failure()->set_message(child.stopped ? "" : child.last_error);
  }
  // At max_seconds.
  if (!job::HasEnded(job.state())) job.set_state(v1::JOB_STATE_CANCELLED);
  return job;
}

absl::Status LocalTrials::Stop(const v1::SweepTrial& trial) {
  Child& child = children_[trial.number()];
  if (trial.pruned_at_epoch() > 0) {
    v1::Trial mark = history::TrialOf(entry_.driver().sweep(), trial);
    mark.set_pruned(true);
    RETURN_IF_ERROR(entry_.Mark(trial.job(), mark));
  }
  child.stopped = true;
  if (child.process) child.process->Signal(SIGTERM);
  return absl::OkStatus();
}

}  // namespace lockstep::cli
