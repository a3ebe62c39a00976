#include "model/tasks/tasks.h"

#include <utility>

#include "job/recipe.h"
#include "job/schema.h"
#include "job/task.h"
#include "model/captured/captured.h"
#include "model/layers/layers.h"
#include "model/onnx/import.h"
#include "model/tasks/classification.h"
#include "model/tasks/segmentation.h"
#include "model/tasks/text.h"
#include "model/zoo/zoo.h"

namespace lockstep::model {
namespace {

absl::Status CheckOwnLoss(const v1::JobSpec& spec) {
  if (!job::HasSoftTargets(spec) && spec.loss().label_smoothing() == 0 &&
      spec.loss().kind() == "cross_entropy" && spec.metrics().empty())
    return absl::OkStatus();
  return BadInput(spec.data().mixup() > 0    ? "data.mixup"
                  : spec.data().cutmix() > 0 ? "data.cutmix"
                  : !spec.metrics().empty()  ? "metrics"
                                             : "loss",
                  ": does not apply, since the model has its own loss");
}

using Architecture = std::function<Tensor(const Tensor& inputs)>;

// The architecture gets channels-first images, or [samples, features] if they are a table's rows.
Body OnImages(Architecture architecture, const Segmentation::Images& images, bool are_rows,
              const std::string& field) {
  const auto forward = [=, architecture = std::move(architecture)](Network& network) {
    const ops::Schema schema = job::ImageSchema(images.In(network));
    const Value labels = network.Input(schema[job::kLabelsField]);
    const Tensor inputs = Within(field, [&] {
      const Value pixels = network.Input(schema[job::kImagesField]);
      const Shape shape = network.type(pixels).shape;
      const TraceNode input = {
          "Input",
          {},
          {{"name", are_rows ? "features" : "images"},
           {"shape", are_rows ? Shape{1, shape[3]} : Shape{1, shape[3], shape[1], shape[2]}}}};
      return network.Traced({input}, [&] {
        const Tensor cast = network.Wrap(network.Cast(pixels, network.dtype()), shape);
        return are_rows ? Flatten(cast) : Permute(cast, {0, 3, 1, 2});
      });
    });
    return Body::Pass{architecture(inputs), labels};
  };
  return {forward, field};
}

}  // namespace

absl::StatusOr<Program> ProgramFor(const v1::JobSpec& spec, const Shape& image,
                                   int64_t data_classes, std::shared_ptr<const Imported> imported,
                                   const DataDetails& details) {
  const v1::ModelSpec& given = spec.model();
  const Segmentation::Images images = {image,
                                       details.eval_image.empty() ? image : details.eval_image};
  const auto task_for = [&](Body body) -> std::shared_ptr<const Task> {
    switch (job::TaskOf(spec)) {
      case job::Task::kMultiLabel:
        return std::make_shared<MultiLabel>(spec, std::move(body));
      case job::Task::kRegression:
        return std::make_shared<Regression>(spec, std::move(body), details.scale);
      case job::Task::kSegmentation:
        return std::make_shared<Segmentation>(spec, std::move(body), images);
      default:
        return std::make_shared<Classification>(spec, std::move(body));
    }
  };
  if (job::IsOnText(spec)) {
    ASSIGN_OR_RETURN(
        Program::Source text,
        TextTask(spec, given.has_classes() ? given.classes() : data_classes, task_for));
    return Program::Create(spec, std::move(text));
  }
  Program::Source source = {.field = "model.layers"};
  Architecture architecture = std::bind_front(AddLayers, given);
  if (job::ImportsItsModel(spec)) {
    source.field = job::ImportedField(spec);
    if (!imported) return BadInput(source.field, ": the job's weights came without the model");
    architecture = [imported, field = source.field](const Tensor& inputs) {
      return Within(field, [&] { return imported->Build(inputs); });
    };
    if (const Task* own = imported->task()) source.task = {imported, own};
    source.imported = std::move(imported);
  } else if (given.has_arch()) {
    if (spec.data().has_table() && given.arch() != "mlp")
      return BadInput("model.arch: ", given.arch(), " takes images; a table needs mlp, or layers");
    const zoo::Entry entry = zoo::Find(given);
    source.field = "model.arch";
    source.head = entry.head;
    architecture = [entry, classes = given.has_classes() ? given.classes()
                                                         : data_classes](const Tensor& inputs) {
      return Within("model.arch",
                    [&] { return entry.build(Module(*inputs.network), inputs, classes); });
    };
  }
  if (source.task) {
    RETURN_IF_ERROR(CheckOwnLoss(spec));
  } else if (image.empty()) {
    return BadInput("data.path: holds records, but the model is a classifier of images");
  } else {
    source.task =
        task_for(OnImages(std::move(architecture), images, spec.data().has_table(), source.field));
  }
  return Program::Create(spec, std::move(source));
}

absl::StatusOr<std::shared_ptr<const Imported>> ImportedModel(const v1::JobSpec& spec,
                                                              std::string_view weights) {
  if (!job::ImportsItsModel(spec)) return nullptr;
  const std::string& loss = spec.loss().kind();
  const bool has_sigmoid = loss == "binary_cross_entropy" || loss == "focal";
  return At(job::ImportedField(spec), spec.model().has_program()
                                          ? captured::ModelIn(weights)
                                          : onnx::ModelIn(weights, has_sigmoid));
}

}  // namespace lockstep::model
