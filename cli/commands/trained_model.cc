#include "cli/commands/trained_model.h"

#include <algorithm>
#include <utility>

#include "base/process.h"
#include "base/signals.h"
#include "cli/output/terminal.h"
#include "cli/run/parse_data.h"
#include "cli/run/run_folder.h"
#include "cli/run/start_weights.h"
#include "cli/run/stored_inputs.h"
#include "cli/run/submission.h"
#include "cli/s3/inputs.h"
#include "data/image/class_folders.h"
#include "data/image/image_set.h"
#include "data/image/mask_source.h"
#include "data/names.h"
#include "data/targets.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "model/onnx/import.h"
#include "model/tasks/tasks.h"
#include "model/zoo/text/transformer.h"
#include "model/zoo/zoo.h"
#include "train/checkpoint/checkpoint.h"
#include "worker/device.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<FileBytes> ReadWeights(const Path& file) {
  absl::StatusOr<FileBytes> bytes = FileBytes::Map(file);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  RETURN_IF_ERROR(At(file.string(), train::WeightsIn(*bytes).status()));
  return bytes;
}

// Makes any image into what the model's own data was like.
void Conform(const v1::Inputs& inputs, v1::JobSpec& job) {
  v1::DataSpec& data = *job.mutable_data();
  if (inputs.photographs()) data::FillTransforms(train::UsualPreprocessing(job), 3, data);
  // SetUp reports what is wrong.
  if (!job::Complete(job).ok()) return;
  const bool takes_any_size =
      data::Transforms::Create(data, data::Split::kEval, {0, 0, inputs.channels()}).ok();
  const auto own = std::exchange(*data.mutable_eval_transforms(), {});
  // A network that scores each pixel takes an image at its own size.
  const bool keeps_size =
      job::TaskOf(job) == job::Task::kSegmentation && !job::ImportsItsModel(job);
  if (inputs.height() > 0 && !keeps_size && !(inputs.photographs() && takes_any_size)) {
    v1::Resize& resize = *data.add_eval_transforms()->mutable_resize();
    resize.add_size(inputs.height());
    resize.add_size(inputs.width());
  }
  if (inputs.channels() == 1) data.add_eval_transforms()->mutable_grayscale();
  data.mutable_eval_transforms()->MergeFrom(own);
}

}  // namespace

absl::StatusOr<TrainedModel> TrainedModel::Load(const ModelOptions& options, bool needs_weights) {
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
  TrainedModel model(std::move(file), options.threads.value_or(AvailableCores()));
  RETURN_IF_ERROR(ResolveArchitecture(model.file_));
  if (job::IsOnText(model.spec())) {
    ASSIGN_OR_RETURN(model.language_, model.file_.Locate(LanguageFiles::Of(
                                          model.file_.mutable_spec(), is_run ? target : Path())));
  }
  model.as_trained_ = model.spec();
  if (is_run) {
    RETURN_IF_ERROR(model.ReadRunFolder(options));
  } else {
    std::vector<std::string> published;
    ASSIGN_OR_RETURN(const Path weights,
                     ResolveWeights(model.file_, /*fills_transforms=*/true, &published));
    if (job::ImportsItsModel(model.spec())) {
      ASSIGN_OR_RETURN(model.weights_, model.file_.Locate(ReadStartWeights(model.spec(), weights)));
    } else if (!weights.empty()) {
      ASSIGN_OR_RETURN(model.weights_,
                       model.file_.Locate(At("model.weights", ReadWeights(weights))));
    } else if (needs_weights) {
      return model.file_.Locate(
          BadInput("model: has neither weights nor pretrained, so it is untrained; give a run's "
                   "folder, or set model.weights"));
    }
    model.FindStoredInputs(weights);
    RETURN_IF_ERROR(model.KeepPublishedClasses(std::move(published)));
  }
  ASSIGN_OR_RETURN(model.imported_,
                   model.file_.Locate(model::ImportedModel(model.spec(), model.weights_)));
  return model;
}

absl::Status TrainedModel::ReadRunFolder(const ModelOptions& options) {
  const Path folder = options.job.file;
  ASSIGN_OR_RETURN(const auto as_trained, job::JobFile::Load(folder / kJobFile, {}));
  const v1::JobSpec& was = as_trained.spec();
  const bool same_eval_path = was.data().eval_path() == spec().data().eval_path();
  on_own_data_ = same_eval_path && was.data().path() == spec().data().path();
  if (!on_own_data_ && same_eval_path) file_.mutable_spec().mutable_data()->clear_eval_path();
  Path weights = folder / (options.best ? kBestWeightsFile : kWeightsFile);
  if (spec().model().has_weights() && spec().model().weights() != was.model().weights()) {
    ASSIGN_OR_RETURN(weights,
                     file_.Locate(At("model.weights", LocalFile(spec().model().weights()))));
  } else if (!Exists(weights)) {
    return BadInput(folder.string(), " has no ", weights.filename().string(),
                    "; a checkpoint can be given with --set model.weights=FILE");
  }
  ASSIGN_OR_RETURN(weights_, ReadWeights(weights));
  if (was.model().has_lora()) {
    // The weights that were set are the adapters, and another repository is a base that has moved.
    RETURN_IF_ERROR(ReadBase(spec().model().has_pretrained() ? file_ : as_trained));
  }
  file_.mutable_spec().mutable_model()->clear_pretrained();
  file_.mutable_spec().mutable_model()->set_weights(weights);
  if (Exists(folder / kInputsFile)) {
    ASSIGN_OR_RETURN(inputs_, ReadInputs(folder / kInputsFile));
    classes_.assign(inputs_->classes().begin(), inputs_->classes().end());
  } else if (const auto own = data::Open(was, {.pixels = false}); own.ok()) {
    classes_ = own->class_names;
  }
  return absl::OkStatus();
}

absl::Status TrainedModel::ReadBase(job::JobFile as_trained) {
  ASSIGN_OR_RETURN(const Path start, ResolveWeights(as_trained, /*fills_transforms=*/false));
  ASSIGN_OR_RETURN(FileBytes base, as_trained.Locate(ReadStartWeights(as_trained.spec(), start)));
  ASSIGN_OR_RETURN(model::Metadata metadata, model::ParseSafetensorsMetadata(weights_));
  if (metadata[model::kBaseKey] != train::StartDigest(base))
    return as_trained.Locate(
        BadInput("model: its weights are not those that the run's adapters were trained on"));
  base_ = std::move(base);
  return absl::OkStatus();
}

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
  return inputs_ ? std::optional(inputs_->chat()) : std::nullopt;
}

absl::Status TrainedModel::ParseOwnData() {
  if (!language_) return file_.Locate(ParseData(file_, {trained()})).status();
  ASSIGN_OR_RETURN(data::TokeniseOptions options, file_.Locate(language_->OptionsFor(spec())));
  options.fixed_classes = !classes_.empty();
  if (options.fixed_classes) options.classes = classes_;
  return file_.Locate(Tokenise(file_, std::move(options)));
}

absl::StatusOr<train::Setup> TrainedModel::ForTable(const Path& file) {
  RETURN_IF_ERROR(FindInputs());
  v1::DataSpec& data = *file_.mutable_spec().mutable_data();
  data.set_path(file);
  data.clear_eval_path();
  data.set_holdout(0);
  file_.mutable_spec().mutable_eval()->clear_max_batches();
  if (const auto parsed = ParseData(file_, {trained(), /*labelled=*/false}); !parsed.ok()) {
    // The job's own data is not at fault.
    const std::string_view message = parsed.status().message();
    return absl::Status(parsed.status().code(),
                        message.substr(message.starts_with("data") ? message.find(' ') + 1 : 0));
  }
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(spec(), OptionsForData(/*pixels=*/true)));
  std::ranges::for_each(splits.notes, PrintError);
  return SetUp(spec(), std::move(splits));
}

absl::StatusOr<train::Setup> TrainedModel::ForTexts(const std::vector<Path>& files) {
  RETURN_IF_ERROR(job::LearnsTargets(job::TaskOf(spec())) ? FindInputs() : absl::OkStatus());
  ASSIGN_OR_RETURN(const model::Program program, AsTrained());
  file_.mutable_spec().mutable_model()->set_classes(static_cast<int32_t>(program.output_width()));
  file_.mutable_spec().mutable_data()->set_holdout(0);
  file_.mutable_spec().mutable_eval()->clear_max_batches();
  RETURN_IF_ERROR(
      Tokenise(file_, {.tokenizer = language()->tokenizer, .train = files, .labelled = false}));
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(spec(), {.trained = trained()}));
  splits.class_names = class_names();
  return SetUp(spec(), std::move(splits));
}

void TrainedModel::FindStoredInputs(const Path& weights) {
  const bool is_a_runs =
      weights.filename() == kWeightsFile || weights.filename() == kBestWeightsFile;
  absl::StatusOr<v1::Inputs> inputs = absl::NotFoundError("");
  if (is_a_runs) inputs = ReadInputs(weights.parent_path() / kInputsFile);
  if (const auto manifest = train::PeekManifest(weights_); manifest.ok())
    inputs = manifest->inputs();
  if (inputs.ok()) {
    classes_.assign(inputs->classes().begin(), inputs->classes().end());
    stored_ = *std::move(inputs);
  } else if (const auto program = model::onnx::ProgramIn(weights_); program.ok()) {
    classes_ = program->classes;
  }
}

const v1::Inputs* TrainedModel::trained() const {
  return stored_ ? &*stored_ : inputs_ ? &*inputs_ : nullptr;
}

data::OpenOptions TrainedModel::OptionsForData(bool pixels) const {
  return {.download = DownloadShowingProgress,
          .pixels = pixels,
          .class_names = classes_,
          .trained = trained()};
}

absl::Status TrainedModel::KeepPublishedClasses(std::vector<std::string> names) {
  if (names.empty() || job::TaskOf(spec()) != job::Task::kClassification) return absl::OkStatus();
  v1::JobSpec job = spec();
  RETURN_IF_ERROR(FillClasses(job));
  // A backbone has no head, and model.classes may ask for another.
  if (job.model().classes() == std::ssize(names)) published_classes_ = std::move(names);
  return absl::OkStatus();
}

absl::StatusOr<data::Splits> TrainedModel::OpenData(const v1::JobSpec& job, bool pixels) {
  if (classes_.empty() && !published_classes_.empty()) {
    classes_ = published_classes_;
    if (auto named = data::Open(job, OptionsForData(pixels)); named.ok()) return named;
    // ImageNet's folders, for one, are named by synset or by number.
    classes_.clear();
  }
  return data::Open(job, OptionsForData(pixels));
}

std::string TrainedModel::weights_sha256() const { return train::StartDigest(weights_); }

absl::StatusOr<train::Setup> TrainedModel::SetUp(v1::JobSpec spec, data::Splits splits) const {
  // Nothing is trained, so nothing about training may stand in the way.
  v1::DataSpec& data = *spec.mutable_data();
  if (std::exchange(splits.photographs, false))
    data::FillTransforms(train::UsualPreprocessing(spec), 3, data);
  splits.train = splits.eval;
  splits.train_records = splits.eval_records;
  splits.train_tokens = splits.eval_tokens;
  data.clear_feed();
  spec.mutable_schedule()->Clear();
  *data.mutable_train_transforms() = data.eval_transforms();
  data.set_threads(std::max(data.threads(), std::min(threads_, 256)));
  data.clear_drop_last();
  spec.mutable_loss()->clear_class_weights();
  RETURN_IF_ERROR(FillClasses(spec));
  RETURN_IF_ERROR(file_.Locate(job::Complete(spec)));
  return file_.Locate(train::Setup::Create(std::move(spec), std::move(splits), imported_));
}

absl::Status TrainedModel::FillClasses(v1::JobSpec& spec) const {
  const bool has_head = spec.model().has_arch() || (language_ && !job::IsCausalLm(spec));
  if (!has_head || spec.model().has_classes() || weights_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(model::StoredTensors tensors, train::WeightsIn(weights_));
  const std::string name = language_ ? model::zoo::HeadOf(spec.model().transformer())
                                     : model::zoo::Find(spec.model()).head;
  const ops::Shape& head = tensors[name + ".weight"].shape;
  if (!head.empty()) spec.mutable_model()->set_classes(static_cast<int32_t>(head[0]));
  return absl::OkStatus();
}

absl::Status TrainedModel::FindInputs() {
  if (inputs_) return absl::OkStatus();
  RETURN_IF_ERROR(ParseOwnData());
  absl::StatusOr<data::Splits> own = OpenData(spec(), /*pixels=*/false);
  RETURN_IF_ERROR(file_.Locate(AsBadInput(own.status())));
  ASSIGN_OR_RETURN(const auto setup,
                   file_.Locate(train::Setup::Create(spec(), *std::move(own), imported_)));
  inputs_ = setup.DescribeInputs();
  data_classes_ = setup.classes();
  return absl::OkStatus();
}

absl::StatusOr<v1::Inputs> TrainedModel::Inputs() {
  RETURN_IF_ERROR(FindInputs());
  return inputs_.value_or(v1::Inputs());
}

absl::StatusOr<model::Program> TrainedModel::AsTrained() {
  if (has_own_loss()) return file_.Locate(model::ProgramFor(spec(), {}, 0, imported_));
  if (language_) {
    v1::JobSpec job = spec();
    RETURN_IF_ERROR(FillClasses(job));
    return file_.Locate(
        model::ProgramFor(job, {}, std::max<int64_t>(2, std::ssize(class_names()))));
  }
  ASSIGN_OR_RETURN(const v1::Inputs inputs, Inputs());
  v1::JobSpec job = spec();
  if (inputs.photographs())
    data::FillTransforms(train::UsualPreprocessing(job), 3, *job.mutable_data());
  RETURN_IF_ERROR(FillClasses(job));
  RETURN_IF_ERROR(file_.Locate(job::Complete(job)));
  // Such a model may have learnt from crops, and is used on whole images.
  const bool segments = job::TaskOf(job) == job::Task::kSegmentation;
  ASSIGN_OR_RETURN(const auto transforms,
                   file_.Locate(data::Transforms::Create(
                       job.data(), segments ? data::Split::kEval : data::Split::kTrain,
                       {inputs.height(), inputs.width(), inputs.channels()})));
  const data::ImageShape shape = transforms.output_shape();
  return file_.Locate(model::ProgramFor(job, {shape.height, shape.width, shape.channels},
                                        data_classes_, imported_, train::DetailsOf(inputs)));
}

std::vector<std::string> TrainedModel::class_names() const {
  if (language_) return classes_.empty() ? language_->classes : classes_;
  if (!published_classes_.empty()) return published_classes_;
  return inputs_ ? std::vector<std::string>(inputs_->classes().begin(), inputs_->classes().end())
                 : std::vector<std::string>();
}

absl::StatusOr<train::JobWeights> TrainedModel::BaseOf(const model::Program& model) const {
  return file_.Locate(train::JobWeights::Open(
      spec(), model, model.has_base() ? base_.value_or(weights_) : FileBytes()));
}

absl::Status TrainedModel::LoadInto(const model::Program& model, const train::JobWeights& base,
                                    train::ModelState& state) const {
  ASSIGN_OR_RETURN(const auto own, file_.Locate(train::JobWeights::Open(spec(), model, weights_)));
  RETURN_IF_ERROR(file_.Locate(own.LoadInto(state).status()));
  if (!own.note().empty()) PrintError("warning: " + own.note());
  return file_.Locate(base.LoadBaseInto(state));
}

absl::StatusOr<std::unique_ptr<train::ModelState>> TrainedModel::StateOn(
    const model::Program& model, ops::Backend& backend) const {
  ASSIGN_OR_RETURN(const train::JobWeights base, BaseOf(model));
  ASSIGN_OR_RETURN(auto state, train::ModelState::Create(model, backend, base.base_types()));
  RETURN_IF_ERROR(LoadInto(model, base, *state));
  return state;
}

absl::StatusOr<std::unique_ptr<ops::Backend>> TrainedModel::OpenDevice() const {
  std::string note;
  return file_.Locate(worker::OpenDevice(spec().device(), threads_, note));
}

absl::StatusOr<train::Setup> TrainedModel::ForEvaluation() {
  RETURN_IF_ERROR(ParseOwnData());
  v1::JobSpec job = spec();
  if (!on_own_data_) job.mutable_data()->set_holdout(0);
  absl::StatusOr<data::Splits> splits = OpenData(job, /*pixels=*/true);
  RETURN_IF_ERROR(file_.Locate(AsBadInput(splits.status())));
  if (inputs_ && splits->eval) {
    splits->photographs = inputs_->photographs();
    const bool are_files = !splits->eval->IdentityOf(0).empty();
    if (are_files && !on_own_data_) Conform(*inputs_, job);
  }
  for (const std::string& note : splits->notes) {
    if (note.starts_with("left out") || (splits->table && note.starts_with("warning")))
      PrintError(note);
  }
  ASSIGN_OR_RETURN(train::Setup setup, SetUp(std::move(job), *std::move(splits)));
  // Sorted names are the model's classes only if they are all of them.
  const int64_t named = std::ssize(setup.splits.class_names);
  if (language_ || !classes_.empty() || named == 0 || named == setup.classes() ||
      setup.splits.eval->IdentityOf(0).empty())
    return setup;
  return file_.Locate(BadInput(
      "data.path: has ", named, " of the model's ", setup.classes(),
      " classes, and the weights do not name theirs; name the folders or labels by class number"));
}

absl::StatusOr<train::Setup> TrainedModel::ForImages(const std::vector<Path>& paths) {
  ASSIGN_OR_RETURN(data::Listings listings, data::ListUnlabelled(paths));
  data::Listing& listing = listings.train;
  if (listing.entries.empty())
    return BadInput(paths[0].string(), ": holds no ", data::kImageFormats, " files");
  std::ranges::for_each(listings.notes, PrintError);
  ASSIGN_OR_RETURN(const v1::Inputs inputs, Inputs());
  v1::JobSpec job = spec();
  job.mutable_eval()->clear_max_batches();
  job.mutable_data()->set_skip_corrupt(true);
  Conform(inputs, job);
  data::Splits splits = {.eval = data::NewImageSet(std::move(listing)),
                         .class_names = class_names()};
  const job::Task task = job::TaskOf(job);
  if (task == job::Task::kSegmentation) splits.eval = data::WithBlankMasks(splits.eval);
  if (job::LearnsTargets(task))
    splits.targets = std::make_shared<data::Targets>(data::Targets::Unknown(task, inputs));
  return SetUp(std::move(job), std::move(splits));
}

absl::StatusOr<TrainedModel::Outcome> TrainedModel::Run(
    const train::Setup& setup, const train::Evaluator::Listener& listener) const {
  ASSIGN_OR_RETURN(const auto backend, OpenDevice());
  ASSIGN_OR_RETURN(const train::JobWeights base, BaseOf(setup.program));
  ASSIGN_OR_RETURN(auto lanes, train::Lanes::Create(setup, *backend,
                                                    {base.base_types(), model::Mode::kEvaluate}));
  RETURN_IF_ERROR(LoadInto(setup.program, base, lanes.model_state()));

  ProgressDisplay display;
  const auto total = static_cast<double>(setup.eval_collator->size());
  const auto hear = [&](int64_t index, float loss, std::span<const float> logits) {
    if (StopRequested()) return absl::CancelledError("stopped");
    if (index % 256 == 255) display.Status("scoring", static_cast<double>(index) / total, "");
    return setup.eval_collator->HasSkipped(index) ? absl::OkStatus()
                                                  : listener(index, loss, logits);
  };
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   train::Evaluator(setup, lanes, hear).Run({}, nullptr, {}));
  return Outcome{evaluation, backend->fingerprint()};
}

}  // namespace lockstep::cli
