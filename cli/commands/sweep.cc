#include "job/sweep.h"

#include <algorithm>
#include <limits>
#include <set>
#include <thread>
#include <utility>

#include "base/process.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/local/local_trials.h"
#include "cli/output/describe.h"
#include "cli/output/follow.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "cli/run/submission.h"
#include "job/state.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

using history::Runs;

// A sweep with its job file's contents, which are read once so that all trials have the same.
struct SweepPlan : job::Sweep {
  std::string job_bytes;
};

absl::StatusOr<job::JobFile> JobOf(const SweepPlan& plan, const SweepOptions& options, int number) {
  return job::JobFile::Parse(
      plan.job_bytes, plan.spec.job(),
      SettingsOfTrial(plan.spec, number, options.settings, plan.trials[number - 1]));
}

absl::Status Check(const SweepPlan& plan, const SweepOptions& options, int number) {
  ASSIGN_OR_RETURN(const auto file, JobOf(plan, options, number));
  return file.Locate(train::CheckWithoutData(file.spec()).status());
}

absl::StatusOr<v1::GetSweepResponse> Read(Runs& runs, const std::string& id, int after_trial = 0) {
  absl::StatusOr<v1::GetSweepResponse> found = history::ReadSweep(runs, id, after_trial);
  if (absl::IsNotFound(found.status())) return AsBadInput(found.status());
  return found;
}

// Shows each trial as it ends.
class SweepFollower {
 public:
  SweepFollower(Runs& runs, std::string id) : runs_(runs), id_(std::move(id)) {}

  // Returns whether the sweep has ended.
  absl::StatusOr<bool> Update() {
    // The trials are read only when there is news of them.
    ASSIGN_OR_RETURN(v1::GetSweepResponse news, Read(runs_, id_, std::numeric_limits<int>::max()));
    if (news.sweep().ended_trials() > std::ssize(shown_)) {
      while (shown_.contains(all_shown_to_ + 1)) ++all_shown_to_;
      ASSIGN_OR_RETURN(news, Read(runs_, id_, all_shown_to_));
    }
    const v1::Sweep& sweep = news.sweep();
    for (const v1::SweepTrial& trial : news.trials()) {
      if (history::HasEnded(trial) && shown_.insert(trial.number()).second && WasTried(trial))
        display_.Line(DescribeTrial(sweep, trial));
    }
    display_.Status("sweep " + id_, static_cast<double>(sweep.ended_trials()) / sweep.trials(),
                    absl::StrCat(sweep.ended_trials(), " of ", sweep.trials(), " done"));
    return job::HasEnded(sweep.state());
  }

  // Until the sweep has ended. A lost coordinator gets a minute to come back.
  absl::Status Run(Instant deadline = Instant::max()) {
    for (Instant heard = Now();;) {
      const absl::StatusOr<bool> ended = Update();
      if (ended.value_or(false)) return absl::OkStatus();
      if (ended.ok()) heard = Now();
      if (!ended.ok() &&
          (!absl::IsUnavailable(ended.status()) || Now() - heard > std::chrono::minutes(1)))
        return ended.status();
      if (WaitForStop(std::chrono::milliseconds(100)) || Now() > deadline) {
        return absl::CancelledError(absl::StrCat(
            "stopped watching; sweep ", id_, " continues. End it with `lockstep sweep --cancel ",
            id_, runs_.is_cluster() ? "`" : " --local`"));
      }
    }
  }

  static bool WasTried(const v1::SweepTrial& trial) {
    return !trial.job().empty() || !trial.error().empty();
  }

 private:
  Runs& runs_;
  const std::string id_;
  ProgressDisplay display_;
  std::set<int> shown_;
  int all_shown_to_ = 0;
};

// Prints the trials, best first, and ends as the sweep did.
Result ShowResult(Runs& runs, const std::string& id, bool json) {
  ASSIGN_OR_RETURN(const v1::GetSweepResponse all, Read(runs, id));
  const v1::Sweep& sweep = all.sweep();
  std::vector<v1::SweepTrial> trials;
  std::ranges::copy_if(all.trials(), std::back_inserter(trials), SweepFollower::WasTried);
  history::RankTrials(sweep.spec(), trials);
  std::vector<TrialResult> ranking;
  for (v1::SweepTrial& trial : trials) {
    // It may never have had a job, or that may have been deleted.
    absl::StatusOr<v1::Job> job = runs.Get(trial.job());
    RETURN_IF_ERROR(absl::IsNotFound(job.status()) ? absl::OkStatus() : job.status());
    ranking.push_back({std::move(trial), std::move(job).value_or(v1::Job())});
  }
  Print(json ? TrialsJson(sweep, ranking) : TrialsTable(sweep, ranking));
  if (sweep.has_failure()) PrintError(sweep.failure().message());
  if (sweep.state() == v1::JOB_STATE_CANCELLED) PrintError("sweep " + id + " was cancelled");
  if (sweep.failure().bad_input()) return Exit::kBadInput;
  return sweep.state() == v1::JOB_STATE_SUCCEEDED ? Exit::kDone : Exit::kFailed;
}

Result ShowSweep(Runs& runs, const std::string& id, bool json) {
  ASSIGN_OR_RETURN(const auto found, Read(runs, id, std::numeric_limits<int>::max()));
  Print(json ? SweepJson(found.sweep()) : SweepsTable({found.sweep()}));
  return Exit::kDone;
}

Result WatchSweep(Runs& runs, const std::string& id, bool json) {
  RETURN_IF_ERROR(SweepFollower(runs, id).Run());
  return ShowResult(runs, id, json);
}

Result CancelSweep(Runs& runs, const std::string& id, bool json) {
  RETURN_IF_ERROR(Read(runs, id, std::numeric_limits<int>::max()).status());
  RETURN_IF_ERROR(runs.CancelSweep(id));
  const absl::Status ended = SweepFollower(runs, id).Run(Now() + kLongestSave);
  if (absl::IsCancelled(ended))
    return absl::CancelledError("stopped waiting; the trials of sweep " + id + " are still saving");
  RETURN_IF_ERROR(ended);
  return ShowSweep(runs, id, json);
}

// Sees a sweep of local runs through, in this process.
absl::Status Drive(Runs& runs, history::LocalSweep& entry) {
  history::SweepDriver& driver = entry.driver();
  const v1::SweepSpec& spec = driver.sweep().spec();
  const int parallel =
      std::min(driver.sweep().trials(), spec.has_parallel() ? spec.parallel() : AvailableCores());
  LocalTrials trials(runs, entry, std::max(1, AvailableCores() / parallel));
  SweepFollower follower(runs, driver.sweep().id());
  // A trial that is stopped has a deadline of its own for saving.
  while (true) {
    if (StopRequested() || entry.IsCancelled()) {
      RETURN_IF_ERROR(driver.Stop());
    }
    RETURN_IF_ERROR(driver.Advance(trials, parallel));
    ASSIGN_OR_RETURN(const bool ended, follower.Update());
    if (ended) return absl::OkStatus();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

Result SweepHere(Runs& runs, const SweepPlan& plan, const SweepOptions& options, bool json) {
  ASSIGN_OR_RETURN(const Path folder, options.out.empty() ? NewFolderUnderRuns(plan.spec.name())
                                                          : absl::StatusOr<Path>(options.out));
  ASSIGN_OR_RETURN(const auto entry,
                   history::LocalSweep::Begin(plan, plan.job_bytes, folder, options.settings));
  const std::string id = entry->driver().sweep().id();
  RETURN_IF_ERROR(options.detach ? entry->HandOver() : Drive(runs, *entry));
  return options.detach ? ShowSweep(runs, id, json) : ShowResult(runs, id, json);
}

absl::Status SubmitTrial(const rpc::CoordinatorClient& client, const std::string& id,
                         const SweepPlan& plan, const SweepOptions& options, int number) {
  ASSIGN_OR_RETURN(auto file, JobOf(plan, options, number));
  ASSIGN_OR_RETURN(const JobInputs inputs, PrepareJob(file, DataPlace::kOnWorkers));
  v1::SubmitJobRequest request;
  request.set_sweep(id);
  request.set_trial(number);
  if (options.upload_data) {
    ASSIGN_OR_RETURN(*request.mutable_data_sha256(), UploadData(client, file));
  }
  return SubmitJob(client, file, inputs, "", std::move(request)).status();
}

absl::Status SubmitTrials(const rpc::CoordinatorClient& client, const std::string& id,
                          const SweepPlan& plan, const SweepOptions& options) {
  ProgressDisplay display;
  const auto trials = static_cast<int>(plan.trials.size());
  for (int number = 1; number <= trials; ++number) {
    if (StopRequested()) return absl::CancelledError("stopped");
    display.Status("submitting", (number - 1.) / trials,
                   absl::StrCat("trial ", number, " of ", trials));
    const absl::Status status = SubmitTrial(client, id, plan, options, number);
    if (status.ok()) continue;
    // What the first is refused for, such as its data, most likely holds for all.
    if (number == 1 || !IsBadInput(status)) return At(absl::StrCat("trial ", number), status);
    v1::FailTrialRequest failure;
    failure.set_id(id);
    failure.set_trial(number);
    failure.set_error(Printable(status.message()));
    RETURN_IF_ERROR(client.FailTrial(failure));
  }
  return absl::OkStatus();
}

// Returns the sweep's id.
absl::StatusOr<std::string> SubmitSweep(const ClientOptions& where, Runs& runs,
                                        const SweepPlan& plan, const SweepOptions& options) {
  if (!options.out.empty())
    return BadInput("--out: is for --local; a cluster keeps its jobs' results");
  ASSIGN_OR_RETURN(const auto client, Connect(where));
  v1::CreateSweepRequest request;
  *request.mutable_spec() = plan.spec;
  ASSIGN_OR_RETURN(const v1::Sweep sweep, client.CreateSweep(request));
  const absl::Status submitted = SubmitTrials(client, sweep.id(), plan, options);
  // Otherwise it gives up by itself in time.
  if (!submitted.ok()) runs.CancelSweep(sweep.id()).IgnoreError();
  RETURN_IF_ERROR(submitted);
  return sweep.id();
}

Result StartSweep(const ClientOptions& client, const SweepOptions& options) {
  ASSIGN_OR_RETURN(job::Sweep sweep, job::Sweep::Load(options.file));
  ASSIGN_OR_RETURN(std::string job_bytes,
                   At(options.file + ": job", ReadJobSnapshot(sweep.spec.job())));
  const SweepPlan plan = {std::move(sweep), std::move(job_bytes)};
  for (int number = 1; number <= std::ssize(plan.trials); ++number) {
    RETURN_IF_ERROR(
        At(absl::StrCat(options.file, ": trial ", number), Check(plan, options, number)));
  }
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(client));
  if (!runs->is_cluster()) return SweepHere(*runs, plan, options, client.json);
  ASSIGN_OR_RETURN(const std::string id, SubmitSweep(client, *runs, plan, options));
  if (options.detach) return ShowSweep(*runs, id, client.json);
  PrintError("submitted sweep " + id + ", which continues if this command is stopped");
  return WatchSweep(*runs, id, client.json);
}

}  // namespace

Result Sweep(const ClientOptions& client, const SweepOptions& options) {
  if (!options.file.empty()) return StartSweep(client, options);
  if (options.watch.empty() && options.cancel.empty() && options.take_over.empty())
    return BadInput("give SWEEP.yaml, --watch ID or --cancel ID");
  // A cluster's sweep and a local one may have the same id.
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(client, /*may_fall_back=*/options.cancel.empty()));
  if (!options.watch.empty()) return WatchSweep(*runs, options.watch, client.json);
  if (!options.cancel.empty()) return CancelSweep(*runs, options.cancel, client.json);
  ASSIGN_OR_RETURN(const auto entry, history::LocalSweep::TakeOver(options.take_over));
  RETURN_IF_ERROR(Drive(*runs, *entry));
  return Exit::kDone;
}

}  // namespace lockstep::cli
