#include "cli/model/model_files.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "cli/run/pretrained.h"
#include "cli/run/recorded_settings.h"
#include "cli/run/run_folder.h"
#include "cli/run/start_weights.h"
#include "cli/run/stored_inputs.h"
#include "cli/s3/inputs.h"
#include "data/source.h"
#include "job/recipe.h"
#include "model/onnx/import.h"
#include "model/tasks/tasks.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<FileBytes> ReadWeights(const Path& file) {
  absl::StatusOr<FileBytes> bytes = FileBytes::Map(file);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  RETURN_IF_ERROR(At(file.string(), train::WeightsIn(*bytes).status()));
  return bytes;
}

absl::Status ReadBase(job::JobFile as_trained, ModelFiles& files) {
  ASSIGN_OR_RETURN(const ResolvedWeights start,
                   ResolveWeights(as_trained, /*fills_transforms=*/false));
  ASSIGN_OR_RETURN(FileBytes base,
                   as_trained.Locate(ReadStartWeights(as_trained.spec(), start.file)));
  ASSIGN_OR_RETURN(model::Metadata metadata, model::ParseSafetensorsMetadata(files.weights));
  if (metadata[model::kBaseKey] != train::StartDigest(base))
    return as_trained.Locate(
        BadInput("model: its weights are not those that the run's adapters were trained on"));
  files.base = std::move(base);
  return absl::OkStatus();
}

bool DrawsSameSamples(const v1::DataSpec& was, const v1::DataSpec& is) {
  return was.has_holdout() == is.has_holdout() && was.holdout() == is.holdout() &&
         was.holdout_seed() == is.holdout_seed() && was.max_length() == is.max_length();
}

std::string RecordedFingerprint(const Path& folder) {
  const auto summary = nlohmann::json::parse(ReadFile(folder / kSummaryFile, 1 << 20).value_or(""),
                                             nullptr, /*allow_exceptions=*/false);
  const auto found = summary.find("data_fingerprint");
  return found != summary.end() && found->is_string() ? found->get<std::string>() : "";
}

absl::Status ReadRunFolder(const ModelOptions& options, ModelFiles& files) {
  const Path folder = options.job.file;
  ASSIGN_OR_RETURN(const auto as_trained, job::JobFile::Load(folder / kJobFile, {}));
  const v1::JobSpec& was = as_trained.spec();
  const bool same_eval_path = was.data().eval_path() == files.job.spec().data().eval_path();
  files.on_own_data = same_eval_path && was.data().path() == files.job.spec().data().path();
  if (!files.on_own_data && same_eval_path)
    files.job.mutable_spec().mutable_data()->clear_eval_path();
  if (files.on_own_data && DrawsSameSamples(was.data(), files.job.spec().data()))
    files.data_fingerprint = RecordedFingerprint(folder);
  files.has_transforms_of_run =
      std::ranges::equal(was.data().transforms(), files.job.spec().data().transforms(), {},
                         &v1::Transform::SerializeAsString, &v1::Transform::SerializeAsString);
  Path weights = folder / (options.best ? kBestWeightsFile : kWeightsFile);
  if (files.job.spec().model().has_weights() &&
      files.job.spec().model().weights() != was.model().weights()) {
    ASSIGN_OR_RETURN(weights, files.job.Locate(At("model.weights",
                                                  LocalFile(files.job.spec().model().weights()))));
  } else if (!Exists(weights)) {
    return BadInput(folder.string(), " has no ", weights.filename().string(),
                    "; a checkpoint can be given with --set model.weights=FILE");
  }
  ASSIGN_OR_RETURN(files.weights, ReadWeights(weights));
  if (was.model().has_lora()) {
    // The weights that were set are the adapters, and another repository is a base that has moved.
    const job::JobFile& start = files.job.spec().model().has_pretrained() ? files.job : as_trained;
    RETURN_IF_ERROR(ReadBase(start, files));
    if (start.spec().model().has_pretrained())
      files.as_trained.mutable_model()->set_pretrained(start.spec().model().pretrained());
  }
  files.job.mutable_spec().mutable_model()->clear_pretrained();
  files.job.mutable_spec().mutable_model()->set_weights(weights);
  if (Exists(folder / kInputsFile)) {
    ASSIGN_OR_RETURN(files.inputs, ReadInputs(folder / kInputsFile));
    files.classes.assign(files.inputs->classes().begin(), files.inputs->classes().end());
  } else if (const auto own = data::Open(was, {.pixels = false}); own.ok()) {
    files.classes = own->class_names;
  }
  return absl::OkStatus();
}

absl::Status ReadStartingWeights(ModelFiles& files) {
  ASSIGN_OR_RETURN(ResolvedWeights resolved, ResolveWeights(files.job, /*fills_transforms=*/true));
  if (resolved.lost_head && !files.to_be_trained) {
    return files.job.Locate(
        BadInput("model.pretrained: its head is for multi_label or regression, and only training "
                 "can start from such a model; give a run's folder"));
  }
  files.published_classes = std::move(resolved.classes);
  InheritSettings(resolved.model, *files.job.mutable_spec().mutable_model());
  const Path& weights = resolved.file;
  if (job::ImportsItsModel(files.job.spec())) {
    ASSIGN_OR_RETURN(files.weights, files.job.Locate(ReadStartWeights(files.job.spec(), weights)));
  } else if (!weights.empty()) {
    ASSIGN_OR_RETURN(files.weights, files.job.Locate(At("model.weights", ReadWeights(weights))));
  } else if (!files.to_be_trained) {
    return files.job.Locate(
        BadInput("model: has neither weights nor pretrained, so it is untrained; give a run's "
                 "folder, or set model.weights"));
  }
  if (files.to_be_trained) return absl::OkStatus();
  ASSIGN_OR_RETURN(files.stored_inputs,
                   files.job.Locate(At("model.weights", InputsOfWeights(weights))));
  if (const auto& inputs = files.stored_inputs) {
    files.classes.assign(inputs->classes().begin(), inputs->classes().end());
  } else if (const auto program = model::onnx::ProgramIn(files.weights); program.ok()) {
    files.classes = program->classes;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelFiles> ModelFiles::Load(const ModelOptions& options, JobFileAs job_file_as) {
  const Path target = options.job.file;
  const bool is_run = IsFolder(target);
  if (is_run && !RunFolder::IsOne(target))
    return BadInput(target.string(), " is not a run's folder");
  if (target.extension() == ".safetensors")
    return BadInput(target.string(),
                    ": is a file of weights; give the run's folder, or a job file");
  if (!is_run && options.best) return BadInput("--best: needs a run's folder");
  ASSIGN_OR_RETURN(auto file,
                   job::JobFile::Load(is_run ? target / kJobFile : target, options.job.settings));
  ModelFiles files = {std::move(file)};
  RETURN_IF_ERROR(ResolveArchitecture(files.job));
  if (job::IsOnText(files.job.spec())) {
    ASSIGN_OR_RETURN(files.language, files.job.Locate(LanguageFiles::Of(files.job.mutable_spec(),
                                                                        is_run ? target : Path())));
  }
  files.as_trained = files.job.spec();
  files.to_be_trained = !is_run && job_file_as == JobFileAs::kToBeTrained;
  RETURN_IF_ERROR(is_run ? ReadRunFolder(options, files) : ReadStartingWeights(files));
  ASSIGN_OR_RETURN(files.imported,
                   files.job.Locate(model::ImportedModel(files.job.spec(), files.weights)));
  return files;
}

}  // namespace lockstep::cli
