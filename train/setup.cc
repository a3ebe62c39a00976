#include "train/setup.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/pipeline/image_collator.h"
#include "data/pipeline/record_collator.h"
#include "data/pipeline/token_collator.h"
#include "data/table/encoding.h"
#include "data/targets.h"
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
                                 std::shared_ptr<const model::Imported> imported,
                                 model::DataDetails details = {}) {
  using data::Split;
  ASSIGN_OR_RETURN(auto train, data::Transforms::Create(spec.data(), Split::kTrain, train_shape));
  ASSIGN_OR_RETURN(auto eval, data::Transforms::Create(spec.data(), Split::kEval, eval_shape));
  const data::ImageShape shape = train.output_shape();
  const data::ImageShape in_eval = eval.output_shape();
  // A network that scores each pixel can learn from crops, and be evaluated on whole images.
  if (job::TaskOf(spec) == job::Task::kSegmentation && in_eval.channels == shape.channels) {
    details.eval_image = {in_eval.height, in_eval.width, in_eval.channels};
  } else if (in_eval != shape) {
    return BadInput("data: after their transforms, training images are ", ToString(shape),
                    " but validation images are ", ToString(in_eval));
  }
  ASSIGN_OR_RETURN(auto model, model::ProgramFor(spec, {shape.height, shape.width, shape.channels},
                                                 classes, std::move(imported), details));
  return Pipeline{std::move(train), std::move(eval), std::move(model)};
}

model::DataDetails ScaleOf(const data::Splits& splits) {
  if (!splits.targets) return {};
  return {.scale = {splits.targets->means, splits.targets->deviations}};
}

absl::Status CheckHead(const v1::JobSpec& spec, const model::Program& program, int64_t wanted) {
  if (program.output_width() == wanted) return absl::OkStatus();
  return BadInput(spec.model().has_classes()   ? "model.classes"
                  : job::ImportsItsModel(spec) ? job::ImportedField(spec)
                                               : "model",
                  ": ends in ", Count(program.output_width(), "score"), ", but the data has ",
                  wanted, wanted == 1 ? " class" : " classes");
}

struct Parts {
  model::Program program;
  std::unique_ptr<data::Collator> train;
  std::unique_ptr<data::Collator> eval;
};

absl::StatusOr<Parts> ForImages(const v1::JobSpec& spec, const data::Splits& splits,
                                std::shared_ptr<const model::Imported> imported) {
  const bool has_labels = job::TaskOf(spec) == job::Task::kClassification;
  const data::Targets* targets = splits.targets.get();
  int64_t classes = targets != nullptr ? targets->width() : std::ssize(splits.class_names);
  if (has_labels) classes = std::max({classes, splits.train->classes(), splits.eval->classes()});
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, splits.train->shape(), splits.eval->shape(),
                                              classes, std::move(imported), ScaleOf(splits)));
  const int64_t scores = pipeline.model.output_width();
  RETURN_IF_ERROR(has_labels ? absl::OkStatus() : CheckHead(spec, pipeline.model, classes));
  for (const data::Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    if (!has_labels) break;
    RETURN_IF_ERROR(
        At(data::SourceField(spec.data()),
           data::CheckLabels(*dataset, scores > 0 ? scores : classes, splits.class_names)));
  }
  ASSIGN_OR_RETURN(auto train,
                   data::ImageCollator::Create(spec, data::Split::kTrain, *splits.train,
                                               std::move(pipeline.train), scores, targets));
  ASSIGN_OR_RETURN(auto eval,
                   data::ImageCollator::Create(spec, data::Split::kEval, *splits.eval,
                                               std::move(pipeline.eval), scores, targets));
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
  const int64_t classes = splits.targets ? splits.targets->width() : std::ssize(splits.class_names);
  if (spec.model().has_classes() && spec.model().classes() < classes)
    return BadInput("model.classes: is ", spec.model().classes(), ", but the data has ", classes);
  if (splits.train_tokens->longest() > spec.data().max_length() ||
      splits.eval_tokens->longest() > spec.data().max_length())
    return BadInput("data.max_length: is below that of the tokenised data");
  ASSIGN_OR_RETURN(model::Program program,
                   model::ProgramFor(spec, {}, classes, nullptr, ScaleOf(splits)));
  RETURN_IF_ERROR(splits.targets ? CheckHead(spec, program, classes) : absl::OkStatus());
  return Parts{std::move(program),
               std::make_unique<data::TokenCollator>(spec, data::Split::kTrain, splits.train_tokens,
                                                     splits.targets),
               std::make_unique<data::TokenCollator>(spec, data::Split::kEval, splits.eval_tokens,
                                                     splits.targets)};
}

std::vector<std::string> EvalMetricsOf(const v1::JobSpec& spec, const model::Program& program) {
  std::vector<std::string> names = program.task().metric_names();
  std::ranges::move(job::SetMetricsOf(spec), std::back_inserter(names));
  return names;
}

absl::Status CheckProgram(const v1::JobSpec& spec, const model::Program& program,
                          const job::BatchSchedule& schedule) {
  for (const auto& [field, text] : {std::pair{"checkpoint.best_by", spec.checkpoint().best_by()},
                                    {"early_stopping.monitor", spec.early_stopping().monitor()}}) {
    if (text.empty()) continue;
    ASSIGN_OR_RETURN(const job::Objective objective, At(field, job::Objective::Parse(text)));
    RETURN_IF_ERROR(At(field, objective.CheckAmong(EvalMetricsOf(spec, program))));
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
  // It changes the result, so it is recorded.
  if (parts.program.chains()) spec.mutable_sync()->set_order("chain");
  return Setup{std::move(spec),       std::move(splits),        std::move(parts.train),
               std::move(parts.eval), std::move(parts.program), batch_schedule};
}

std::vector<std::string> Setup::EvalMetricNames() const { return EvalMetricsOf(spec, program); }

ops::ShardShape Setup::ShapeOf(const BatchShape& batch, int64_t shard) const {
  const int64_t samples = Piece(batch.samples, batch_schedule.shard_size(), shard).size();
  return {samples, program.task().depends_on_batch() ? batch.samples : samples, batch.lengths};
}

int64_t Setup::DataBytes() const {
  int64_t bytes = splits.targets ? 8 * std::ssize(splits.targets->numbers) : 0;
  for (const data::Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    if (dataset == nullptr || spec.data().has_synthetic()) continue;
    // Of an image's file only its name, its stamp and its hash are held.
    constexpr int64_t kListed = 256;
    const int64_t held = splits.on_disk ? (dataset->IdentityOf(0).empty() ? 0 : kListed)
                                        : dataset->shape().floats() * (splits.table ? 4 : 1);
    bytes += dataset->size() * (held + 8);
  }
  return bytes;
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
  if (splits.train_tokens) inputs.set_text_column(splits.train_tokens->manifest().text_column());
  if (splits.table) {
    inputs.mutable_features()->Assign(splits.table->features.begin(), splits.table->features.end());
    inputs.set_table_width(splits.table->file_width);
  }
  if (task() == job::Task::kRegression) {
    for (int64_t i = 0; i < splits.targets->width(); ++i) {
      v1::Column& column = *inputs.add_targets();
      if (splits.table && i < std::ssize(splits.table->targets)) column = splits.table->targets[i];
      column.set_name(splits.targets->names[i]);
      column.set_kind("number");
      column.set_mean(splits.targets->means[i]);
      column.set_std(splits.targets->deviations[i]);
    }
  } else if (splits.table) {
    inputs.mutable_targets()->Assign(splits.table->targets.begin(), splits.table->targets.end());
  }
  if (!splits.train) return inputs;
  const data::ImageShape shape = splits.train->shape();
  inputs.set_channels(static_cast<int32_t>(shape.channels));
  inputs.set_height(static_cast<int32_t>(shape.height));
  inputs.set_width(static_cast<int32_t>(shape.width));
  inputs.set_photographs(splits.photographs);
  inputs.set_unscaled(splits.unscaled);
  return inputs;
}

std::string Setup::ClassName(int64_t index) const {
  const int64_t named = std::ssize(splits.class_names);
  // Weights for more classes than the data has are not for the data's classes.
  const bool fits = named == classes() || (!spec.model().has_arch() && index < named);
  return fits ? splits.class_names[index] : absl::StrCat(index);
}

int64_t Setup::EvalLabel(int64_t index) const {
  // It has been read once already.
  return data::LabelOf(splits, data::Split::kEval, index).value_or(0);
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

model::DataDetails DetailsOf(const v1::Inputs& inputs) {
  data::Targets targets = data::Targets::Unknown(job::Task::kRegression, inputs);
  return {.scale = {std::move(targets.means), std::move(targets.deviations)}};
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
  if (steps < batch_schedule.first_step()) {
    return BadInput("start_epoch: starts the job after ",
                    Count(batch_schedule.first_step(), "step"), ", but the checkpoint has had ",
                    WithCommas(steps));
  }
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
