#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/arguments.h"
#include "cli/run/language_files.h"
#include "job/job_file.h"
#include "train/checkpoint/job_weights.h"
#include "train/metrics/evaluator.h"

namespace lockstep::cli {

// The weights of a run's folder, or those that a job file starts from, for use in this process.
class TrainedModel {
 public:
  static absl::StatusOr<TrainedModel> Load(const ModelOptions& options, bool needs_weights = true);

  const v1::JobSpec& spec() const { return file_.spec(); }
  // The same, but it still names what the run started from.
  const v1::JobSpec& as_trained() const { return as_trained_; }
  std::string weights_sha256() const;
  bool has_own_loss() const { return imported_ && imported_->task() != nullptr; }
  // Fails unless it gives each sample an answer. `what` is the command or flag that needs one.
  absl::Status CheckHasOutputs(std::string_view what) const;
  // Null unless it is a language model.
  const LanguageFiles* language() const { return language_ ? &*language_ : nullptr; }
  // What it was trained on. For a job file this may read its data.
  absl::StatusOr<v1::Inputs> Inputs();
  // Nothing if it has not been trained on text here.
  std::optional<bool> trained_on_chats() const;

  // The job's evaluation set; or, if its data is not what it was trained on, all of that.
  absl::StatusOr<train::Setup> ForEvaluation();
  // Images that cannot be decoded are skipped.
  absl::StatusOr<train::Setup> ForImages(const std::vector<Path>& paths);
  // Each row of a table, which needs no targets.
  absl::StatusOr<train::Setup> ForTable(const Path& file);
  // Files of text or of records, which need no labels.
  absl::StatusOr<train::Setup> ForTexts(const std::vector<Path>& files);

  // As the job trains it. A run's folder needs no data for that.
  absl::StatusOr<model::Program> AsTrained();
  // Empty if the classes are only numbers, or are not known yet.
  std::vector<std::string> class_names() const;
  // Its weights on that device. Both arguments must outlive them.
  absl::StatusOr<std::unique_ptr<train::ModelState>> StateOn(const model::Program& model,
                                                             ops::Backend& backend) const;
  absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice() const;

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
  absl::Status ReadBase(job::JobFile as_trained);
  absl::Status ParseOwnData();
  // In a checkpoint, in the run's folder that the weights lie in, or in an ONNX file.
  void FindStoredInputs(const Path& weights);
  const v1::Inputs* trained() const;
  data::OpenOptions OptionsForData(bool pixels) const;
  absl::Status KeepPublishedClasses(std::vector<std::string> names);
  absl::StatusOr<data::Splits> OpenData(const v1::JobSpec& job, bool pixels);
  absl::Status FindInputs();
  absl::StatusOr<train::JobWeights> BaseOf(const model::Program& model) const;
  absl::Status LoadInto(const model::Program& model, const train::JobWeights& base,
                        train::ModelState& state) const;
  absl::Status FillClasses(v1::JobSpec& spec) const;
  absl::StatusOr<train::Setup> SetUp(v1::JobSpec spec, data::Splits splits) const;

  job::JobFile file_;
  v1::JobSpec as_trained_;
  int threads_;
  // Empty for a job that has none.
  FileBytes weights_;
  // What a run's adapters go with.
  std::optional<FileBytes> base_;
  std::optional<LanguageFiles> language_;
  std::shared_ptr<const model::Imported> imported_;
  // A folder from before inputs.json has none, and neither has a job file.
  std::optional<v1::Inputs> inputs_;
  // Those that a job file's weights came with.
  std::optional<v1::Inputs> stored_;
  // Those that the weights were trained on. Without any, numbers are class numbers.
  std::vector<std::string> classes_;
  // The names that model.pretrained gives to its head's outputs. Data may number or name its
  // classes otherwise.
  std::vector<std::string> published_classes_;
  // Known only from a look at the data.
  int64_t data_classes_ = 1;
  bool on_own_data_ = true;
};

}  // namespace lockstep::cli
