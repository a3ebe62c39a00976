#include "cli/model/trained_model.h"

#include <algorithm>
#include <utility>

#include "base/process.h"
#include "cli/run/parse_data.h"
#include "cli/run/submission.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "model/tasks/tasks.h"
#include "model/zoo/text/transformer.h"
#include "model/zoo/zoo.h"
#include "train/checkpoint/checkpoint.h"
#include "train/setup.h"

namespace lockstep::cli {

absl::StatusOr<TrainedModel> TrainedModel::Load(const ModelOptions& options,
                                                JobFileAs job_file_as) {
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Load(options, job_file_as));
  TrainedModel model(std::move(files), options.threads.value_or(AvailableCores()));
  RETURN_IF_ERROR(model.DropUnusedPublishedClasses());
  return model;
}

// A backbone has no head, and the job may ask for another.
absl::Status TrainedModel::DropUnusedPublishedClasses() {
  if (files_.published_classes.empty()) return absl::OkStatus();
  v1::JobSpec job = spec();
  RETURN_IF_ERROR(FillClasses(job));
  if (files_.to_be_trained || job::TaskOf(job) != job::Task::kClassification ||
      job.model().classes() != std::ssize(files_.published_classes))
    files_.published_classes.clear();
  return absl::OkStatus();
}

std::string TrainedModel::weights_sha256() const { return train::StartDigest(files_.weights); }

absl::Status TrainedModel::CheckHasOutputs(std::string_view what) const {
  if (job::IsCausalLm(spec()))
    return BadInput(what,
                    ": is for classifiers; a language model has `generate` and `export --hf`");
  if (!has_own_loss()) return absl::OkStatus();
  return BadInput(
      what,
      ": is for classifiers, and this model has its own loss; load its weights into the module");
}

std::optional<bool> TrainedModel::trained_on_chats() const {
  return files_.inputs ? std::optional(files_.inputs->chat()) : std::nullopt;
}

std::vector<std::string> TrainedModel::class_names() const {
  if (files_.language) return files_.classes.empty() ? files_.language->classes : files_.classes;
  if (!files_.published_classes.empty()) return files_.published_classes;
  return files_.inputs ? std::vector<std::string>(files_.inputs->classes().begin(),
                                                  files_.inputs->classes().end())
                       : std::vector<std::string>();
}

const v1::Inputs* TrainedModel::known_inputs() const {
  return files_.stored_inputs ? &*files_.stored_inputs : files_.inputs ? &*files_.inputs : nullptr;
}

absl::Status TrainedModel::ParseOwnData() {
  if (!files_.language) return files_.job.Locate(ParseData(files_.job, {known_inputs()})).status();
  ASSIGN_OR_RETURN(data::TokeniseOptions options,
                   files_.job.Locate(files_.language->OptionsFor(spec())));
  ReadAsTrained(known_inputs(), options);
  options.fixed_classes = !files_.classes.empty();
  if (options.fixed_classes) options.classes = files_.classes;
  return files_.job.Locate(Tokenise(files_.job, std::move(options)));
}

data::OpenOptions TrainedModel::OptionsForData(bool pixels) const {
  if (files_.to_be_trained) return {.download = DownloadShowingProgress, .pixels = pixels};
  return {.download = DownloadShowingProgress,
          .pixels = pixels,
          .class_names = files_.classes,
          .trained = known_inputs()};
}

absl::StatusOr<data::Splits> TrainedModel::OpenData(const v1::JobSpec& job, bool pixels) {
  if (!files_.classes.empty() || files_.published_classes.empty())
    return data::Open(job, OptionsForData(pixels));
  files_.classes = files_.published_classes;
  absl::StatusOr<data::Splits> named = data::Open(job, OptionsForData(pixels));
  if (named.ok()) return named;
  // ImageNet's folders, for one, are named by synset or by number.
  files_.classes.clear();
  ASSIGN_OR_RETURN(data::Splits own, data::Open(job, OptionsForData(pixels)));
  // If only some of the names are the model's, one is misspelt, and scores would be wrong.
  if (pixels && std::ranges::find_first_of(own.class_names, files_.published_classes) !=
                    own.class_names.end())
    return named;
  return own;
}

absl::Status TrainedModel::FillClasses(v1::JobSpec& spec) const {
  const bool has_head = spec.model().has_arch() || (files_.language && !job::IsCausalLm(spec));
  if (!has_head || spec.model().has_classes() || files_.weights.empty() || files_.to_be_trained)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(model::StoredTensors tensors, train::WeightsIn(files_.weights));
  const std::string name = files_.language ? model::zoo::HeadOf(spec.model().transformer())
                                           : model::zoo::Find(spec.model()).head;
  const ops::Shape& head = tensors[name + ".weight"].shape;
  if (!head.empty()) spec.mutable_model()->set_classes(static_cast<int32_t>(head[0]));
  return absl::OkStatus();
}

absl::Status TrainedModel::FindInputs() {
  if (files_.inputs) return absl::OkStatus();
  RETURN_IF_ERROR(ParseOwnData());
  absl::StatusOr<data::Splits> own = OpenData(spec(), /*pixels=*/false);
  RETURN_IF_ERROR(files_.job.Locate(AsBadInput(own.status())));
  ASSIGN_OR_RETURN(const auto setup, files_.job.Locate(train::Setup::Create(spec(), *std::move(own),
                                                                            files_.imported)));
  v1::Inputs& inputs = files_.inputs.emplace(setup.DescribeInputs());
  // The weights know their images better than the job's data does.
  if (const auto& stored = files_.stored_inputs; stored && stored->channels() > 0) {
    inputs.set_channels(stored->channels());
    inputs.set_height(stored->height());
    inputs.set_width(stored->width());
    inputs.set_photographs(stored->photographs());
    inputs.set_unscaled(stored->unscaled());
  }
  data_classes_ = setup.classes();
  return absl::OkStatus();
}

absl::StatusOr<v1::Inputs> TrainedModel::Inputs() {
  RETURN_IF_ERROR(FindInputs());
  return files_.inputs.value_or(v1::Inputs());
}

absl::StatusOr<model::Program> TrainedModel::AsTrained() {
  if (has_own_loss()) return files_.job.Locate(model::ProgramFor(spec(), {}, 0, files_.imported));
  if (files_.language) {
    int64_t classes = std::max<int64_t>(2, std::ssize(class_names()));
    if (files_.to_be_trained && !job::IsCausalLm(spec()) && !spec().model().has_classes()) {
      RETURN_IF_ERROR(FindInputs());
      classes = data_classes_;
    }
    v1::JobSpec job = spec();
    RETURN_IF_ERROR(FillClasses(job));
    return files_.job.Locate(model::ProgramFor(job, {}, classes));
  }
  ASSIGN_OR_RETURN(const v1::Inputs inputs, Inputs());
  v1::JobSpec job = spec();
  if (inputs.photographs())
    data::FillTransforms(train::UsualPreprocessing(job), 3, *job.mutable_data());
  RETURN_IF_ERROR(FillClasses(job));
  RETURN_IF_ERROR(files_.job.Locate(job::Complete(job)));
  // Such a model may have learnt from crops, and is used on whole images.
  const bool segments = job::TaskOf(job) == job::Task::kSegmentation;
  ASSIGN_OR_RETURN(const auto transforms,
                   files_.job.Locate(data::Transforms::Create(
                       job.data(), segments ? data::Split::kEval : data::Split::kTrain,
                       {inputs.height(), inputs.width(), inputs.channels()})));
  const data::ImageShape shape = transforms.output_shape();
  return files_.job.Locate(model::ProgramFor(job, {shape.height, shape.width, shape.channels},
                                             data_classes_, files_.imported,
                                             train::DetailsOf(inputs)));
}

}  // namespace lockstep::cli
