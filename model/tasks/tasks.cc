#include "model/tasks/tasks.h"

#include <utility>

#include "job/recipe.h"
#include "model/captured/captured.h"
#include "model/layers/layers.h"
#include "model/onnx/import.h"
#include "model/tasks/classification.h"
#include "model/tasks/text.h"
#include "model/zoo/zoo.h"

namespace lockstep::model {
namespace {

absl::Status CheckOwnLoss(const v1::JobSpec& spec) {
  if (!job::HasSoftTargets(spec) && spec.loss().label_smoothing() == 0) return absl::OkStatus();
  return BadInput(spec.data().mixup() > 0    ? "data.mixup"
                  : spec.data().cutmix() > 0 ? "data.cutmix"
                                             : "loss",
                  ": does not apply, since the model has its own loss");
}

}  // namespace

absl::StatusOr<Program> ProgramFor(const v1::JobSpec& spec, const Shape& image,
                                   int64_t data_classes, std::shared_ptr<const Imported> imported) {
  const v1::ModelSpec& given = spec.model();
  if (job::IsOnText(spec)) {
    ASSIGN_OR_RETURN(Program::Source text,
                     TextTask(spec, given.has_classes() ? given.classes() : data_classes));
    return Program::Create(spec, std::move(text));
  }
  Program::Source source = {.field = "model.layers"};
  Classification::Options options = {
      .architecture = std::bind_front(AddLayers, given),
      .image = image,
      .label_smoothing = static_cast<float>(spec.loss().label_smoothing()),
      .has_targets = job::HasSoftTargets(spec)};
  if (job::ImportsItsModel(spec)) {
    source.field = job::ImportedField(spec);
    if (!imported) return BadInput(source.field, ": the job's weights came without the model");
    options.architecture = [imported, field = source.field](const Tensor& images) {
      return Within(field, [&] { return imported->Build(images); });
    };
    if (const Task* own = imported->task()) source.task = {imported, own};
    source.imported = std::move(imported);
  } else if (given.has_arch()) {
    const zoo::Entry entry = zoo::Find(given);
    source.field = "model.arch";
    source.head = entry.head;
    options.architecture = [entry, classes = given.has_classes() ? given.classes() : data_classes](
                               const Tensor& images) {
      return Within("model.arch",
                    [&] { return entry.build(Module(*images.network), images, classes); });
    };
  }
  if (source.task) {
    RETURN_IF_ERROR(CheckOwnLoss(spec));
  } else if (image.empty()) {
    return BadInput("data.path: holds records, but the model is a classifier of images");
  } else {
    options.field = source.field;
    source.task = std::make_shared<Classification>(std::move(options));
  }
  return Program::Create(spec, std::move(source));
}

absl::StatusOr<std::shared_ptr<const Imported>> ImportedModel(const v1::JobSpec& spec,
                                                              std::string_view weights) {
  if (!job::ImportsItsModel(spec)) return nullptr;
  return At(job::ImportedField(spec),
            spec.model().has_program() ? captured::ModelIn(weights) : onnx::ModelIn(weights));
}

}  // namespace lockstep::model
