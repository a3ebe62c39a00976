#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/model/model_files.h"
#include "data/source.h"

namespace lockstep::cli {

// The model of a run's folder or a job file: its program, its inputs and its classes. What its
// files do not say is found from the job's data.
class TrainedModel {
 public:
  static absl::StatusOr<TrainedModel> Load(const ModelOptions& options,
                                           JobFileAs job_file_as = JobFileAs::kItsWeights);

  const ModelFiles& files() const { return files_; }
  job::JobFile& job_file() { return files_.job; }
  const v1::JobSpec& spec() const { return files_.job.spec(); }
  int threads() const { return threads_; }
  std::string weights_sha256() const;
  bool has_own_loss() const { return files_.imported && files_.imported->task() != nullptr; }
  // Fails unless it gives each sample an answer. `what` is the command or flag that needs one.
  absl::Status CheckHasOutputs(std::string_view what) const;
  // Null unless it is a language model.
  const LanguageFiles* language() const { return files_.language ? &*files_.language : nullptr; }
  // What it was trained on. For a job file this may read its data.
  absl::StatusOr<v1::Inputs> Inputs();
  // Nothing if it has not been trained on text here.
  std::optional<bool> trained_on_chats() const;

  // As the job trains it. A run's folder needs no data for that.
  absl::StatusOr<model::Program> AsTrained();
  // Empty if the classes are only numbers, or are not known yet.
  std::vector<std::string> class_names() const;

  // Parses or tokenises the job's data, as the model's own was.
  absl::Status ParseOwnData();
  data::OpenOptions OptionsForData(bool pixels) const;
  // Opens the job's data, with the published names of the classes if it uses no others.
  absl::StatusOr<data::Splits> OpenData(const v1::JobSpec& job, bool pixels);
  // Null until Inputs() has found them, unless they came with the weights.
  const v1::Inputs* known_inputs() const;
  // Sets model.classes to the width of the weights' head, unless training would replace that.
  absl::Status FillClasses(v1::JobSpec& spec) const;

 private:
  TrainedModel(ModelFiles files, int threads) : files_(std::move(files)), threads_(threads) {}

  absl::Status DropUnusedPublishedClasses();
  absl::Status FindInputs();

  ModelFiles files_;
  int threads_;
  // Known only from a look at the data.
  int64_t data_classes_ = 1;
};

}  // namespace lockstep::cli
