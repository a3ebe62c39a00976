#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands/arguments.h"
#include "history/runs.h"

namespace lockstep::cli {

// A sweep's trial, as an ordinary job.
class RunningTrial {
 public:
  virtual ~RunningTrial() = default;

  // How it stands. It has no id until it is on record.
  virtual absl::StatusOr<v1::Job> Look() = 0;
  virtual absl::Status Stop() = 0;
};

// The runs must outlive the trial.
absl::StatusOr<std::unique_ptr<RunningTrial>> SubmitTrial(const ClientOptions& options,
                                                          history::Runs& runs,
                                                          const JobArguments& job);
// As a `lockstep train` of its own.
absl::StatusOr<std::unique_ptr<RunningTrial>> TrainTrial(history::Runs& runs,
                                                         const JobArguments& job,
                                                         const std::string& folder, int threads);

}  // namespace lockstep::cli
