#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/loop.h"

namespace lockstep::cli {

// A run from its folder, ready to take its steps again in this process.
class Rerun {
 public:
  struct Options {
    Path folder;
    std::vector<std::string> settings;
    std::optional<int> threads;
  };

  // At the last checkpoint before this step, which counts from 1, or else at the job's start. It
  // has the settings that the step had. `state`, if given, is a checkpoint of the step before.
  static absl::StatusOr<std::unique_ptr<Rerun>> Before(int64_t step, const Options& options,
                                                       const FileBytes& state = {});

  const train::Setup& setup() const { return *setup_; }
  train::TrainLoop& training() const { return *training_; }
  // Why its steps may not be as they were, or "".
  const std::string& inexact_because() const { return inexact_because_; }

 private:
  Rerun() = default;

  std::unique_ptr<train::Setup> setup_;
  std::unique_ptr<ops::Backend> backend_;
  train::SilentObserver silence_;
  std::unique_ptr<train::TrainLoop> training_;
  std::string inexact_because_;
};

}  // namespace lockstep::cli
