#pragma once

#include <string>

#include "train/execute/model_state.h"

namespace lockstep::train {

// The weights that a job starts from: a file's, or without one the seed's. Errors start with the
// field that names the file.
class JobWeights {
 public:
  // The program must outlive it.
  static absl::StatusOr<JobWeights> Open(const v1::JobSpec& spec, const model::Program& program,
                                         FileBytes file);

  // Says if the file's head has to be replaced, or added.
  const std::string& note() const { return note_; }
  const BaseTypes& base_types() const { return base_types_; }

  // Reads all of them, and keeps none.
  absl::Status Check() const;
  // All but LoRA's base.
  absl::StatusOr<model::BatchCounts> LoadInto(const ModelState& state) const;
  absl::Status LoadBaseInto(ModelState& state) const;

 private:
  JobWeights(FileBytes file, std::string field, model::StartingWeights weights)
      : file_(std::move(file)), field_(std::move(field)), weights_(std::move(weights)) {}

  FileBytes file_;
  std::string field_;
  model::StartingWeights weights_;
  std::string note_;
  BaseTypes base_types_;
};

}  // namespace lockstep::train
