#include "job/sweep.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include <absl/strings/str_replace.h>

#include "base/process.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/commands/trial_starter.h"
#include "cli/connect.h"
#include "cli/output/describe.h"
#include "cli/output/follow.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "job/metrics.h"
#include "job/state.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

JobArguments JobOf(const job::Sweep& sweep, const SweepOptions& options, int trial) {
  const std::string name = absl::StrReplaceAll(sweep.spec.name().substr(0, 190), {{"'", "''"}});
  JobArguments job = {sweep.spec.job(), {absl::StrCat("name='", name, "-", trial + 1, "'")}};
  job.settings.insert(job.settings.end(), options.settings.begin(), options.settings.end());
  job.settings.insert(job.settings.end(), sweep.trials[trial].begin(), sweep.trials[trial].end());
  return job;
}

absl::Status Check(const JobArguments& job) {
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Load(job.file, job.settings));
  return file.Locate(train::CheckWithoutData(file.spec()).status());
}

class Sweeper {
 public:
  using Start = std::function<absl::StatusOr<std::unique_ptr<RunningTrial>>(int trial)>;

  Sweeper(const job::Sweep& sweep, history::Runs& runs)
      : sweep_(sweep), runs_(runs), halving_(sweep.spec.asha()) {}

  absl::Status Run(int parallel, const Start& start) {
    for (Instant heard = Now(); !running_.empty() || results_.size() < sweep_.trials.size();) {
      absl::Status status = Advance(parallel, start);
      if (status.ok()) heard = Now();
      // A lost coordinator gets a minute to come back.
      if (!status.ok() && (!absl::IsUnavailable(status) || Now() - heard > std::chrono::minutes(1)))
        return status;
      display_.Status(
          "trials",
          static_cast<double>(results_.size() - running_.size()) /
              static_cast<double>(sweep_.trials.size()),
          absl::StrCat(results_.size() - running_.size(), " of ", sweep_.trials.size(), " done"));
      if (WaitForStop(std::chrono::milliseconds(50))) return absl::CancelledError("stopped");
    }
    return absl::OkStatus();
  }

  void StopTheRest() {
    for (auto& [index, trial] : running_) trial.job->Stop().IgnoreError();
    for (const Instant deadline = Now() + kLongestSave;
         !running_.empty() && Now() < deadline && Advance(0, nullptr).ok();) {
      usleep(50'000);
    }
  }

  // Those that ran to their end come first, and then the best.
  std::vector<TrialResult> Ranking() const {
    std::vector<TrialResult> ranking = results_;
    std::ranges::stable_sort(ranking, std::greater(), [&](const TrialResult& trial) {
      const v1::Progress& progress = trial.job.progress();
      return std::tuple(trial.job.state() == v1::JOB_STATE_SUCCEEDED, progress.has_eval(),
                        job::ScoreOf(sweep_.spec, progress.eval()));
    });
    return ranking;
  }

 private:
  struct Running {
    std::unique_ptr<RunningTrial> job;
    int64_t judged_at = 0;
  };

  absl::Status Advance(int parallel, const Start& start) {
    for (auto entry = running_.begin(); entry != running_.end();) {
      TrialResult& result = results_[entry->first];
      ASSIGN_OR_RETURN(result.job, entry->second.job->Look());
      if (result.job.out_of_time() || job::HasPausedItself(result.job)) {
        RETURN_IF_ERROR(entry->second.job->Stop());
      }
      RETURN_IF_ERROR(Judge(entry->second, result));
      const bool ended = job::HasEnded(result.job.state());
      if (ended) display_.Line(DescribeTrial(result));
      entry = ended ? running_.erase(entry) : std::next(entry);
    }
    while (std::ssize(running_) < parallel && results_.size() < sweep_.trials.size()) {
      const auto index = static_cast<int>(results_.size());
      absl::StatusOr<std::unique_ptr<RunningTrial>> job = start(index);
      // What the first is refused for, such as its data, most likely holds for all.
      if (index == 0 || !IsBadInput(job.status())) {
        RETURN_IF_ERROR(At(absl::StrCat("trial ", index + 1), job.status()));
      }
      TrialResult& result = results_.emplace_back(index + 1, sweep_.trials[index]);
      if (job.ok()) {
        running_[index] = {*std::move(job)};
      } else {
        result.job.set_state(v1::JOB_STATE_FAILED);
        result.job.mutable_failure()->set_message(Printable(job.status().message()));
        display_.Line(DescribeTrial(result));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Judge(Running& trial, TrialResult& result) {
    if (result.job.id().empty() || result.stopped_at_epoch > 0) return absl::OkStatus();
    v1::GetCurvesRequest request;
    request.set_id(result.job.id());
    request.set_after_step(std::numeric_limits<int64_t>::max());
    request.set_evaluated_after_step(trial.judged_at);
    ASSIGN_OR_RETURN(const v1::GetCurvesResponse news, runs_.Curves(request));
    for (const v1::EvaluationPoint& point : news.evaluations()) {
      trial.judged_at = point.steps();
      std::vector<std::string> known;
      for (const auto& [name, value] : point.eval().metrics()) known.push_back(name);
      ASSIGN_OR_RETURN(const job::Objective objective, job::Objective::Parse(sweep_.spec.metric()));
      RETURN_IF_ERROR(At("metric", objective.CheckAmong(known)));
      const bool passes =
          halving_.Passes(result.number, point.epoch(), job::ScoreOf(sweep_.spec, point.eval()));
      if (passes || point.steps() == result.job.progress().total_steps()) continue;
      // One that has run to its end meanwhile still takes no place on a higher rung.
      result.stopped_at_epoch = point.epoch();
      return trial.job->Stop();
    }
    return absl::OkStatus();
  }

  const job::Sweep& sweep_;
  history::Runs& runs_;
  job::Halving halving_;
  ProgressDisplay display_;
  std::vector<TrialResult> results_;
  std::map<int, Running> running_;
};

absl::StatusOr<int> Capacity(history::Runs& runs) {
  if (!runs.is_cluster()) return AvailableCores();
  ASSIGN_OR_RETURN(const v1::ListNodesResponse list, runs.Nodes());
  const auto is_worker = [](const v1::NodeStatus& it) {
    return it.node().role() == v1::NODE_ROLE_WORKER;
  };
  return std::max(1, static_cast<int>(std::ranges::count_if(list.nodes(), is_worker)));
}

}  // namespace

Result Sweep(const ClientOptions& client, const SweepOptions& options) {
  ASSIGN_OR_RETURN(const job::Sweep sweep, job::Sweep::Load(options.file));
  const auto trials = static_cast<int>(sweep.trials.size());
  for (int trial = 0; trial < trials; ++trial) {
    RETURN_IF_ERROR(
        At(absl::StrCat(options.file, ": trial ", trial + 1), Check(JobOf(sweep, options, trial))));
  }
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(client));
  ASSIGN_OR_RETURN(const int capacity, Capacity(*runs));
  const int parallel =
      std::min(trials, sweep.spec.has_parallel() ? sweep.spec.parallel() : capacity);
  Path folder = options.out;
  if (runs->is_cluster() && !folder.empty())
    return BadInput("--out: is for --local; a cluster keeps its jobs' results");
  if (!runs->is_cluster() && folder.empty()) {
    ASSIGN_OR_RETURN(folder, NewFolderUnderRuns(sweep.spec.name()));
  }

  Sweeper sweeper(sweep, *runs);
  absl::Status status = sweeper.Run(parallel, [&](int trial) {
    const JobArguments job = JobOf(sweep, options, trial);
    return runs->is_cluster() ? SubmitTrial(client, *runs, job)
                              : TrainTrial(*runs, job, folder / absl::StrCat("trial-", trial + 1),
                                           std::max(1, capacity / parallel));
  });
  sweeper.StopTheRest();
  const std::vector<TrialResult> ranking = sweeper.Ranking();
  if (ranking.empty()) return status;
  Print(client.json ? TrialsJson(ranking) : TrialsTable(ranking));
  if (!status.ok()) PrintError(status.message());
  if (IsBadInput(status)) return Exit::kBadInput;
  return status.ok() && ranking[0].job.state() == v1::JOB_STATE_SUCCEEDED ? Exit::kDone
                                                                          : Exit::kFailed;
}

}  // namespace lockstep::cli
