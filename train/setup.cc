#include "train/setup.h"

#include <utility>

#include "base/text.h"

namespace lockstep::train {
namespace {

struct Pipeline {
  data::Transforms train;
  data::Transforms eval;
  model::Model model;
};

absl::StatusOr<Pipeline> Connect(const v1::JobSpec& spec, const data::ImageShape& train_shape,
                                 const data::ImageShape& eval_shape) {
  using data::Split;
  ASSIGN_OR_RETURN(auto train, data::Transforms::Create(spec.data(), Split::kTrain, train_shape));
  ASSIGN_OR_RETURN(auto eval, data::Transforms::Create(spec.data(), Split::kEval, eval_shape));
  const data::ImageShape shape = train.output_shape();
  if (eval.output_shape() != shape) {
    return BadInput("data: after their transforms, training images are ", ToString(shape),
                    " but evaluation images are ", ToString(eval.output_shape()));
  }
  ASSIGN_OR_RETURN(auto model,
                   model::Model::Create(spec, {shape.height, shape.width, shape.channels}));
  return Pipeline{std::move(train), std::move(eval), std::move(model)};
}

}  // namespace

absl::StatusOr<Setup> Setup::Create(const v1::JobSpec& spec, data::Splits splits) {
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, splits.train->shape(), splits.eval->shape()));
  for (const data::Dataset* dataset : {splits.train.get(), splits.eval.get()}) {
    RETURN_IF_ERROR(
        At(data::SourceField(spec.data()), data::CheckLabels(*dataset, pipeline.model.classes())));
  }
  ASSIGN_OR_RETURN(const job::Timetable timetable,
                   job::Timetable::Create(spec, splits.train->size(), splits.eval->size()));
  return Setup{spec,
               std::move(splits),
               std::move(pipeline.train),
               std::move(pipeline.eval),
               std::move(pipeline.model),
               timetable};
}

absl::Status Setup::CheckReaches(int64_t steps) const {
  if (steps <= timetable.steps()) return absl::OkStatus();
  const bool cut_short = timetable.steps() < spec.epochs() * timetable.steps_per_epoch();
  return BadInput(cut_short ? "max_steps" : "epochs", ": ends the job after ",
                  Count(timetable.steps(), "step"), ", but the checkpoint has had ",
                  WithCommas(steps));
}

absl::StatusOr<std::optional<model::Model>> CheckWithoutData(const v1::JobSpec& spec) {
  const std::optional<data::Outline> outline = data::OutlineOf(spec.data());
  if (!outline) return std::nullopt;
  ASSIGN_OR_RETURN(Pipeline pipeline, Connect(spec, outline->shape, outline->shape));
  if (pipeline.model.classes() < outline->classes) {
    return BadInput("model.layers.", spec.model().layers_size() - 1, ": the model ends in ",
                    Count(pipeline.model.classes(), "score"),
                    ", but the data has labels from 0 to ", outline->classes - 1);
  }
  return std::move(pipeline.model);
}

}  // namespace lockstep::train
