#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file_bytes.h"
#include "cli/commands/arguments.h"
#include "cli/run/language_files.h"
#include "job/job_file.h"
#include "lockstep/v1/checkpoint.pb.h"
#include "model/program.h"

namespace lockstep::cli {

// What a job file stands for. A run's folder always stands for the model that it has trained.
enum class JobFileAs : uint8_t {
  // The model that its weights hold, with their head and classes.
  kItsWeights,
  // The model that `train` would make of it, whose classes are the data's. It needs no weights.
  kToBeTrained,
};

// What a run's folder or a job file has of a model.
struct ModelFiles {
  static absl::StatusOr<ModelFiles> Load(const ModelOptions& options, JobFileAs job_file_as);

  job::JobFile job;
  // The same job, but it still names what the run started from.
  v1::JobSpec as_trained;
  bool to_be_trained = false;
  // Empty for a job that has none.
  FileBytes weights;
  // What a run's adapters go with.
  std::optional<FileBytes> base;
  std::optional<LanguageFiles> language;
  std::shared_ptr<const model::Imported> imported;
  // A folder from before inputs.json has none, and neither has a job file.
  std::optional<v1::Inputs> inputs;
  // Those that a job file's weights came with.
  std::optional<v1::Inputs> stored_inputs;
  // Those that the weights were trained on. Without any, numbers are class numbers.
  std::vector<std::string> classes;
  // The names that model.pretrained gives to its head's outputs. Data may number or name its
  // classes otherwise.
  std::vector<std::string> published_classes;
  // False if --set has given a run other data.
  bool on_own_data = true;
  // False only if data.transforms is known to differ from what the model was trained with.
  bool has_transforms_of_run = true;
  // The one that a run has recorded. Empty if --set asks for other data or another split.
  std::string data_fingerprint;
};

}  // namespace lockstep::cli
