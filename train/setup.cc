#include "train/setup.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/pipeline/image_collator.h"
#include "data/pipeline/record_collator.h"
#include "data/pipeline/token_collator.h"
#include "job/complete.h"
#include "job/metrics.h"
#include "job/recipe.h"
#include "job/schedule.h"
#include "model/tasks/tasks.h"
#include "model/zoo/zoo.h"

namespace lockstep::train {
namespace {

struct Pipeline {
  data::Transforms train;
  data::Transforms eval;
  model::Program model;
};

absl::StatusOr<Pipeline> Connect(const v1::JobSpec& spec, const data::ImageShape& train_shape,
                                 const data::ImageShape& eval_shape, int64_t classes,
                                 std::shared_ptr<const model::Imported> imported) {
  using data::Split;
  ASSIGN_OR_RETURN(auto train, data::Transforms::Create(spec.data(), Split::kTrain, train_shape));
  ASSIGN_OR_RETURN(auto eval, data::Transforms::Create(spec.data(), Split::kEval, eval_shape));
  const data::ImageShape shape = train.output_shape();
  if (eval.output_shape() != shape) {
    return BadInput("data: after their transforms, training images are ", ToString(shape),
                    " but evaluation images are ", ToString(eval.output_shape()));
  }
  ASSIGN_OR_RETURN(auto model, model::ProgramFor(spec, {shape.height, shape.width, shape.channels},
                                                 classes, std::move(imported)));
  return Pipeline{std::move(train), std::move(eval), std::move(model)};
}

struct Parts {
  model::Program program;
  std::unique_ptr<data::Collator> train;
  std::unique_ptr<data::Collator> eval;
};

absl::StatusOr<Parts> ForImages(const v1::JobSpec& spec, const data::Splits& splits,
                                std::shared_ptr<const model::Imported> imported) {
  const int64_t classes =
      std::max({std::ssize(splits.class_names), splits.train->classes(), splits.eval->classes()});
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, splits.train->shape(), splits.eval->shape(),
                                              classes, std::move(imported)));
  const int64_t scores = pipeline.model.output_width();
  for (const data::Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    RETURN_IF_ERROR(At(data::SourceField(spec.data()),
                       data::CheckLabels(*dataset, scores > 0 ? scores : classes)));
  }
  ASSIGN_OR_RETURN(auto train, data::ImageCollator::Create(spec, data::Split::kTrain, *splits.train,
                                                           std::move(pipeline.train), scores));
  ASSIGN_OR_RETURN(auto eval, data::ImageCollator::Create(spec, data::Split::kEval, *splits.eval,
                                                          std::move(pipeline.eval), scores));
  return Parts{std::move(pipeline.model), std::move(train), std::move(eval)};
}

absl::StatusOr<Parts> ForRecords(const v1::JobSpec& spec, const data::Splits& splits,
                                 std::shared_ptr<const model::Imported> imported) {
  const v1::DataSpec& data = spec.data();
  if (data.balanced() ||
      data.transforms_size() + data.train_transforms_size() + data.eval_transforms_size() > 0)
    return BadInput("data.path: holds records, to which transforms and balancing do not apply");
  ASSIGN_OR_RETURN(model::Program program, model::ProgramFor(spec, {}, 0, std::move(imported)));
  return Parts{
      std::move(program),
      std::make_unique<data::RecordCollator>(data, data::Split::kTrain, splits.train_records),
      std::make_unique<data::RecordCollator>(data, data::Split::kEval, splits.eval_records)};
}

absl::StatusOr<Parts> ForText(const v1::JobSpec& spec, const data::Splits& splits) {
  const int64_t classes = std::ssize(splits.class_names);
  if (spec.model().has_classes() && spec.model().classes() < classes)
    return BadInput("model.classes: is ", spec.model().classes(), ", but the data has ", classes);
  if (splits.train_tokens->longest() > spec.data().max_length() ||
      splits.eval_tokens->longest() > spec.data().max_length())
    return BadInput("data.max_length: is below that of the tokenised data");
  ASSIGN_OR_RETURN(model::Program program, model::ProgramFor(spec, {}, classes));
  return Parts{
      std::move(program),
      std::make_unique<data::TokenCollator>(spec, data::Split::kTrain, splits.train_tokens),
      std::make_unique<data::TokenCollator>(spec, data::Split::kEval, splits.eval_tokens)};
}

absl::Status CheckProgram(const v1::JobSpec& spec, const model::Program& program,
                          const job::BatchSchedule& schedule) {
  for (const auto& [field, text] : {std::pair{"checkpoint.best_by", spec.checkpoint().best_by()},
                                    {"early_stopping.monitor", spec.early_stopping().monitor()}}) {
    if (text.empty()) continue;
    ASSIGN_OR_RETURN(const job::Objective objective, At(field, job::Objective::Parse(text)));
    RETURN_IF_ERROR(At(field, objective.CheckAmong(program.task().metric_names())));
  }
  const int64_t last = schedule.steps() - 1;
  if (spec.schedule().kind() == "captured" &&
      !program.imported()->RateFactor(last, schedule.EpochOf(last)))
    return BadInput("epochs: goes beyond the schedule that was captured");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Setup> Setup::Create(v1::JobSpec spec, data::Splits splits,
                                    std::shared_ptr<const model::Imported> imported) {
  if (splits.photographs) {
    data::FillTransforms(UsualPreprocessing(spec), 3, *spec.mutable_data());
    RETURN_IF_ERROR(job::Complete(spec));
  }
  ASSIGN_OR_RETURN(Parts parts, splits.train_tokens
                                    ? ForText(spec, splits)
                                    : (splits.train_records ? ForRecords : ForImages)(
                                          spec, splits, std::move(imported)));
  if (parts.program.schema() != parts.train->schema()) {
    return BadInput(data::SourceField(spec.data()), ": has ", ops::ToString(parts.train->schema()),
                    ", but the model takes ", ops::ToString(parts.program.schema()));
  }
  ASSIGN_OR_RETURN(const job::BatchSchedule batch_schedule,
                   job::BatchSchedule::Create(spec, parts.train->size(), parts.eval->size()));
  RETURN_IF_ERROR(CheckProgram(spec, parts.program, batch_schedule));
  return Setup{std::move(spec),       std::move(splits),        std::move(parts.train),
               std::move(parts.eval), std::move(parts.program), batch_schedule};
}

double Setup::LearningRate(int64_t step) const {
  const double rate = job::LearningRate(spec, step, batch_schedule.steps_per_epoch());
  if (spec.schedule().kind() != "captured") return rate;
  return rate * program.imported()->RateFactor(step, batch_schedule.EpochOf(step)).value_or(0);
}

v1::Inputs Setup::DescribeInputs() const {
  v1::Inputs inputs;
  inputs.set_format_version(1);
  inputs.mutable_classes()->Assign(splits.class_names.begin(), splits.class_names.end());
  inputs.set_chat(splits.train_tokens && splits.train_tokens->manifest().chat());
  if (!splits.train) return inputs;
  const data::ImageShape shape = splits.train->shape();
  inputs.set_channels(static_cast<int32_t>(shape.channels));
  inputs.set_height(static_cast<int32_t>(shape.height));
  inputs.set_width(static_cast<int32_t>(shape.width));
  inputs.set_photographs(splits.photographs);
  return inputs;
}

std::string Setup::ClassName(int64_t index) const {
  const int64_t named = std::ssize(splits.class_names);
  // Weights for more classes than the data has are not for the data's classes.
  const bool fits = named == classes() || (!spec.model().has_arch() && index < named);
  return fits ? splits.class_names[index] : absl::StrCat(index);
}

int64_t Setup::EvalLabel(int64_t index) const {
  if (splits.eval) return splits.eval->Label(index);
  // It has been read once already.
  return splits.eval_tokens->EntryOf(index).value_or(data::TokenSet::Entry()).label;
}

int64_t Setup::TokensIn(Range steps) const {
  int64_t count = 0;
  for (int64_t step = steps.begin; splits.train_tokens && step < steps.end; ++step) {
    count += train_collator->TokensAt({{.seed = spec.seed()},
                                       batch_schedule.Batch(step),
                                       static_cast<uint32_t>(batch_schedule.EpochOf(step))});
  }
  return count;
}

data::Preprocessing UsualPreprocessing(const v1::JobSpec& spec) {
  if (!spec.model().has_arch()) return {};
  const model::zoo::Entry entry = model::zoo::Find(spec.model());
  if (!entry.wants_unit_range) return {};
  return {
      .size = static_cast<int>(entry.side), .mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}};
}

absl::Status CheckReaches(const v1::JobSpec& spec, const job::BatchSchedule& batch_schedule,
                          int64_t steps) {
  if (steps <= batch_schedule.steps()) return absl::OkStatus();
  const bool cut_short = batch_schedule.steps() < spec.epochs() * batch_schedule.steps_per_epoch();
  return BadInput(cut_short ? "max_steps" : "epochs", ": ends the job after ",
                  Count(batch_schedule.steps(), "step"), ", but the checkpoint has had ",
                  WithCommas(steps));
}

absl::StatusOr<std::optional<model::Program>> CheckWithoutData(
    const v1::JobSpec& spec, std::shared_ptr<const model::Imported> imported) {
  const std::optional<data::DatasetInfo> info = data::InfoOf(spec.data());
  if (!info || (job::ImportsItsModel(spec) && !imported)) return std::nullopt;
  ASSIGN_OR_RETURN(Pipeline pipeline,
                   Connect(spec, info->shape, info->shape, info->classes, std::move(imported)));
  if (const int64_t scores = pipeline.model.output_width(); 0 < scores && scores < info->classes) {
    return BadInput(spec.model().has_arch() ? "model.classes"
                    : job::ImportsItsModel(spec)
                        ? job::ImportedField(spec)
                        : absl::StrCat("model.layers.", spec.model().layers_size() - 1),
                    ": the model ends in ", Count(scores, "score"),
                    ", but the data has labels from 0 to ", info->classes - 1);
  }
  return std::move(pipeline.model);
}

}  // namespace lockstep::train
