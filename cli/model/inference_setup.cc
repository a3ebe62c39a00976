#include "cli/model/inference_setup.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "cli/output/file_progress.h"
#include "cli/output/terminal.h"
#include "cli/run/parse_data.h"
#include "data/fingerprint.h"
#include "data/image/class_folders.h"
#include "data/image/image_set.h"
#include "data/image/mask_source.h"
#include "data/names.h"
#include "data/targets.h"
#include "job/complete.h"
#include "job/recipe.h"

namespace lockstep::cli {
namespace {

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

absl::Status CheckTakesImageFiles(const v1::Inputs& inputs, const ModelFiles& files) {
  const v1::DataSpec& data = files.job.spec().data();
  const auto normalises = [](const auto& list) {
    return std::ranges::any_of(list, &v1::Transform::has_normalize);
  };
  if (!inputs.unscaled() || normalises(data.eval_transforms()) ||
      (!files.has_transforms_of_run && normalises(data.transforms())))
    return absl::OkStatus();
  return BadInput(
      "the model was trained on arrays with values outside 0 to 1, which is the range of an image "
      "file; say how to get them, as with --set 'data.eval_transforms=[normalize: {mean: 0, std: "
      "0.0039216}]' for values from 0 to 255");
}

// Samples are held out by their places, so other data would give some that were trained on.
absl::Status CheckSameHoldout(const std::string& recorded, const data::Splits& splits) {
  if (recorded.empty() || !splits.has_holdout) return absl::OkStatus();
  ProgressDisplay display;
  ASSIGN_OR_RETURN(const data::Fingerprint now,
                   At("data.path", data::Fingerprint::Of(splits, ShownOn(display))));
  if (now.Matches(recorded)) return absl::OkStatus();
  return BadInput(
      "data.path: has changed since the run, so the samples that it held out cannot be found (it "
      "has ",
      data::Fingerprint::IsSampled(recorded) ? now.sampled : now.text, ", and had ",
      Printable(recorded),
      "), or the run's release read it otherwise; restore it, give other data with --set "
      "data.path=PATH, or score all of it, training "
      "samples included, with --set data.holdout=0");
}

absl::StatusOr<train::Setup> SetUp(const TrainedModel& trained, v1::JobSpec spec,
                                   data::Splits splits) {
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
  data.set_threads(std::max(data.threads(), std::min(trained.threads(), 256)));
  data.clear_drop_last();
  spec.mutable_loss()->clear_class_weights();
  RETURN_IF_ERROR(trained.FillClasses(spec));
  RETURN_IF_ERROR(trained.files().job.Locate(job::Complete(spec)));
  return trained.files().job.Locate(
      train::Setup::Create(std::move(spec), std::move(splits), trained.files().imported));
}

}  // namespace

absl::StatusOr<train::Setup> SetUpForEvaluation(TrainedModel& trained) {
  RETURN_IF_ERROR(trained.ParseOwnData());
  v1::JobSpec job = trained.spec();
  if (!trained.files().on_own_data) job.mutable_data()->set_holdout(0);
  absl::StatusOr<data::Splits> splits = trained.OpenData(job, /*pixels=*/true);
  RETURN_IF_ERROR(trained.job_file().Locate(AsBadInput(splits.status())));
  const ModelFiles& files = trained.files();
  RETURN_IF_ERROR(files.job.Locate(CheckSameHoldout(files.data_fingerprint, *splits)));
  if (const v1::Inputs* inputs = trained.known_inputs();
      inputs != nullptr && inputs->channels() > 0 && splits->eval) {
    splits->photographs = inputs->photographs();
    // A job file does not show whether its data is that of its weights.
    const data::ImageShape own = {inputs->height(), inputs->width(), inputs->channels()};
    const bool is_other = files.inputs ? !files.on_own_data : splits->eval->shape() != own;
    if (!splits->eval->IdentityOf(0).empty()) {
      RETURN_IF_ERROR(CheckTakesImageFiles(*inputs, files));
      if (is_other) Conform(*inputs, job);
    }
  }
  for (const std::string& note : splits->notes) {
    if (note.starts_with("left out") || (splits->table && note.starts_with("warning")))
      PrintError(note);
  }
  ASSIGN_OR_RETURN(train::Setup setup, SetUp(trained, std::move(job), *std::move(splits)));
  // Sorted names are the model's classes only if they are all of them.
  const int64_t named = std::ssize(setup.splits.class_names);
  if (files.language || !files.classes.empty() || named == 0 || named == setup.classes() ||
      setup.splits.eval->IdentityOf(0).empty())
    return setup;
  return trained.job_file().Locate(BadInput(
      "data.path: has ", named, " of the model's ", setup.classes(),
      " classes, and the weights do not name theirs; name the folders or labels by class number"));
}

absl::StatusOr<train::Setup> SetUpForImages(TrainedModel& trained, const std::vector<Path>& paths) {
  ASSIGN_OR_RETURN(data::Listings listings, data::ListUnlabelled(paths));
  data::Listing& listing = listings.train;
  if (listing.entries.empty())
    return BadInput(paths[0].string(), ": holds no ", data::kImageFormats, " files");
  std::ranges::for_each(listings.notes, PrintError);
  ASSIGN_OR_RETURN(const v1::Inputs inputs, trained.Inputs());
  v1::JobSpec job = trained.spec();
  job.mutable_eval()->clear_max_batches();
  job.mutable_data()->set_skip_corrupt(true);
  RETURN_IF_ERROR(CheckTakesImageFiles(inputs, trained.files()));
  Conform(inputs, job);
  data::Splits splits = {.eval = data::NewImageSet(std::move(listing)),
                         .class_names = trained.class_names()};
  const job::Task task = job::TaskOf(job);
  if (task == job::Task::kSegmentation) splits.eval = data::WithBlankMasks(splits.eval);
  if (job::LearnsTargets(task))
    splits.targets = std::make_shared<data::Targets>(data::Targets::Unknown(task, inputs));
  return SetUp(trained, std::move(job), std::move(splits));
}

absl::StatusOr<train::Setup> SetUpForTable(TrainedModel& trained, const Path& file) {
  RETURN_IF_ERROR(trained.Inputs().status());
  v1::DataSpec& data = *trained.job_file().mutable_spec().mutable_data();
  data.set_path(file);
  data.clear_eval_path();
  data.set_holdout(0);
  trained.job_file().mutable_spec().mutable_eval()->clear_max_batches();
  if (const auto parsed =
          ParseData(trained.job_file(), {trained.known_inputs(), /*labelled=*/false});
      !parsed.ok()) {
    // The job's own data is not at fault.
    const std::string_view message = parsed.status().message();
    return absl::Status(parsed.status().code(),
                        message.substr(message.starts_with("data") ? message.find(' ') + 1 : 0));
  }
  ASSIGN_OR_RETURN(data::Splits splits,
                   data::Open(trained.spec(), trained.OptionsForData(/*pixels=*/true)));
  std::ranges::for_each(splits.notes, PrintError);
  return SetUp(trained, trained.spec(), std::move(splits));
}

absl::StatusOr<train::Setup> SetUpForTexts(TrainedModel& trained, const std::vector<Path>& files) {
  RETURN_IF_ERROR(job::LearnsTargets(job::TaskOf(trained.spec())) ? trained.Inputs().status()
                                                                  : absl::OkStatus());
  ASSIGN_OR_RETURN(const model::Program program, trained.AsTrained());
  v1::JobSpec& spec = trained.job_file().mutable_spec();
  spec.mutable_model()->set_classes(static_cast<int32_t>(program.output_width()));
  spec.mutable_data()->set_holdout(0);
  spec.mutable_eval()->clear_max_batches();
  data::TokeniseOptions options = {
      .tokenizer = trained.language()->tokenizer, .train = files, .labelled = false};
  ReadAsTrained(trained.known_inputs(), options);
  RETURN_IF_ERROR(Tokenise(trained.job_file(), std::move(options)));
  ASSIGN_OR_RETURN(data::Splits splits,
                   data::Open(trained.spec(), {.trained = trained.known_inputs()}));
  splits.class_names = trained.class_names();
  return SetUp(trained, trained.spec(), std::move(splits));
}

}  // namespace lockstep::cli
