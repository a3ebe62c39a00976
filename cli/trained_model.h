#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "job/job_file.h"
#include "train/evaluator.h"

namespace lockstep::cli {

// The weights of a run's folder, or those that a job file starts from, for use in this process.
class TrainedModel {
 public:
  static absl::StatusOr<TrainedModel> Load(const ModelOptions& options);

  const v1::JobSpec& spec() const { return file_.spec(); }
  std::string weights_sha256() const;

  // The job's evaluation set; or, if its data is not what it was trained on, all of that.
  absl::StatusOr<train::Setup> ForEvaluation();
  // Pictures that cannot be decoded are skipped.
  absl::StatusOr<train::Setup> ForPictures(const std::vector<Path>& paths);

  struct Outcome {
    v1::Evaluation evaluation;
    std::string device;
  };

  // The listener does not hear of samples that were skipped.
  absl::StatusOr<Outcome> Run(const train::Setup& setup,
                              const train::Evaluator::Listener& listener) const;

 private:
  TrainedModel(job::JobFile file, int threads) : file_(std::move(file)), threads_(threads) {}

  absl::Status ReadRunFolder(const ModelOptions& options);
  absl::StatusOr<train::Setup> SetUp(v1::JobSpec spec, data::Splits splits) const;

  job::JobFile file_;
  int threads_;
  // Empty for a job that has none.
  std::string weights_;
  // A folder from before inputs.json has none, and neither has a job file.
  std::optional<v1::Inputs> inputs_;
  bool on_own_data_ = true;
};

// The class with the highest logit, and its share of the softmax.
struct Guess {
  static Guess From(std::span<const float> logits);

  int64_t index;
  double probability;
};

}  // namespace lockstep::cli
