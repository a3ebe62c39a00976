#include "train/setup.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "job/complete.h"
#include "model/zoo/zoo.h"

namespace lockstep::train {
namespace {

struct Pipeline {
  data::Transforms train;
  data::Transforms eval;
  model::Model model;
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
  ASSIGN_OR_RETURN(auto model,
                   model::Model::Create(spec, {shape.height, shape.width, shape.channels}, classes,
                                        std::move(imported)));
  return Pipeline{std::move(train), std::move(eval), std::move(model)};
}

}  // namespace

absl::StatusOr<Setup> Setup::Create(v1::JobSpec spec, data::Splits splits,
                                    std::shared_ptr<const model::Imported> imported) {
  if (splits.photographs) {
    data::FillTransforms(UsualPreprocessing(spec), 3, *spec.mutable_data());
    RETURN_IF_ERROR(job::Complete(spec));
  }
  const int64_t classes =
      std::max({std::ssize(splits.class_names), splits.train->classes(), splits.eval->classes()});
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, splits.train->shape(), splits.eval->shape(),
                                              classes, std::move(imported)));
  for (const data::Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    RETURN_IF_ERROR(
        At(data::SourceField(spec.data()), data::CheckLabels(*dataset, pipeline.model.classes())));
  }
  ASSIGN_OR_RETURN(const job::Timetable timetable,
                   job::Timetable::Create(spec, splits.train->size(), splits.eval->size()));
  const int64_t scores = pipeline.model.classes();
  ASSIGN_OR_RETURN(auto train, data::Packer::Create(spec, data::Split::kTrain, *splits.train,
                                                    std::move(pipeline.train), scores));
  ASSIGN_OR_RETURN(auto eval, data::Packer::Create(spec, data::Split::kEval, *splits.eval,
                                                   std::move(pipeline.eval), scores));
  return Setup{std::move(spec), std::move(splits),         std::move(train),
               std::move(eval), std::move(pipeline.model), timetable};
}

v1::Inputs Setup::DescribeInputs() const {
  v1::Inputs inputs;
  inputs.set_format_version(1);
  inputs.mutable_classes()->Assign(splits.class_names.begin(), splits.class_names.end());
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
  const bool fits = named == model.classes() || (!spec.model().has_arch() && index < named);
  return fits ? splits.class_names[index] : absl::StrCat(index);
}

data::Preprocessing UsualPreprocessing(const v1::JobSpec& spec) {
  if (!spec.model().has_arch()) return {};
  const model::zoo::Entry& entry = model::zoo::Find(spec.model().arch());
  if (!entry.wants_unit_range) return {};
  return {
      .size = static_cast<int>(entry.side), .mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}};
}

absl::Status CheckReaches(const v1::JobSpec& spec, const job::Timetable& timetable, int64_t steps) {
  if (steps <= timetable.steps()) return absl::OkStatus();
  const bool cut_short = timetable.steps() < spec.epochs() * timetable.steps_per_epoch();
  return BadInput(cut_short ? "max_steps" : "epochs", ": ends the job after ",
                  Count(timetable.steps(), "step"), ", but the checkpoint has had ",
                  WithCommas(steps));
}

absl::StatusOr<std::optional<model::Model>> CheckWithoutData(
    const v1::JobSpec& spec, std::shared_ptr<const model::Imported> imported) {
  const std::optional<data::Outline> outline = data::OutlineOf(spec.data());
  if (!outline || (spec.model().has_onnx() && !imported)) return std::nullopt;
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, outline->shape, outline->shape,
                                              outline->classes, std::move(imported)));
  if (pipeline.model.classes() < outline->classes) {
    return BadInput(spec.model().has_arch() ? "model.classes"
                    : spec.model().has_onnx()
                        ? "model.onnx"
                        : absl::StrCat("model.layers.", spec.model().layers_size() - 1),
                    ": the model ends in ", Count(pipeline.model.classes(), "score"),
                    ", but the data has labels from 0 to ", outline->classes - 1);
  }
  return std::move(pipeline.model);
}

}  // namespace lockstep::train
