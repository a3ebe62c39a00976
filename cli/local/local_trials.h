#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/process.h"
#include "history/local_runs.h"

namespace lockstep::cli {

// What --set would be for a trial's job: its name, the settings of all trials, and its own.
std::vector<std::string> SettingsOfTrial(const v1::SweepSpec& spec, int number,
                                         std::vector<std::string> common,
                                         const std::vector<std::string>& own);

// Runs each trial of a sweep as a `lockstep train` of its own.
class LocalTrials : public history::TrialRunner {
 public:
  // The first two must outlive this. `threads` are for each trial.
  LocalTrials(history::Runs& runs, history::LocalSweep& entry, int threads)
      : runs_(runs), entry_(entry), threads_(threads) {}

  absl::Status Start(const v1::Sweep& sweep, const v1::SweepTrial& trial) override;
  absl::StatusOr<v1::Job> Look(const v1::Sweep& sweep, const v1::SweepTrial& trial) override;
  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) override {
    return runs_.Curves(request);
  }
  absl::Status Stop(const v1::SweepTrial& trial) override;

 private:
  struct Child {
    Path folder;
    double started_at = 0;
    // Null once it has gone.
    std::unique_ptr<ChildProcess> process;
    std::string job;
    std::string last_error;
    bool stopped = false;
  };

  history::Runs& runs_;
  history::LocalSweep& entry_;
  const int threads_;
  // By trial.
  std::map<int, Child> children_;
};

}  // namespace lockstep::cli
