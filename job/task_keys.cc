#include "job/task_keys.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/str_join.h>

#include "base/sha256.h"
#include "job/recipe.h"
#include "job/task.h"

namespace lockstep::job {
namespace {

using enum Task;

// Each with whether the job has it.
using Keys = std::initializer_list<std::pair<const char*, bool>>;

absl::Status Refuse(Keys keys, std::string_view why) {
  const auto* given = std::ranges::find_if(keys, [](const auto& key) { return key.second; });
  return given == keys.end() ? absl::OkStatus() : BadInput(given->first, ": ", why);
}

absl::Status RefuseImageKeys(const v1::DataSpec& data, std::string_view why) {
  return Refuse({{"data.transforms", !data.transforms().empty()},
                 {"data.train_transforms", !data.train_transforms().empty()},
                 {"data.eval_transforms", !data.eval_transforms().empty()},
                 {"data.cutmix", data.cutmix() > 0},
                 {"data.skip_corrupt", data.skip_corrupt()},
                 {"data.feed", data.feed()}},
                why);
}

// The first is the default.
std::vector<std::string> LossesFor(Task task) {
  if (task == kClassification) return {"cross_entropy", "binary_cross_entropy", "focal"};
  if (task == kMultiLabel) return {"binary_cross_entropy", "focal"};
  if (task == kRegression) return {"mse", "l1", "huber"};
  return {"cross_entropy"};
}

absl::Status CheckLoss(const v1::JobSpec& spec) {
  const v1::LossSpec& loss = spec.loss();
  const Task task = TaskOf(spec);
  if (const auto choices = LossesFor(task); std::ranges::count(choices, loss.kind()) == 0) {
    return BadInput("loss.kind: ", loss.kind(), " is not for ", spec.task(), ", which has ",
                    absl::StrJoin(choices, ", "));
  }
  const bool is_softmax = loss.kind() == "cross_entropy";
  RETURN_IF_ERROR(Refuse({{"loss.class_weights", !is_softmax && !loss.class_weights().empty()},
                          {"loss.balanced", !is_softmax && loss.balanced()}},
                         "goes only with cross_entropy; binary_cross_entropy has pos_weight"));
  return Refuse({{"loss.dice", loss.has_dice() && task != kSegmentation},
                 {"loss.balanced", loss.balanced() && task != kClassification},
                 {"loss.label_smoothing",
                  loss.label_smoothing() > 0 && (task == kRegression || task == kCausalLm)}},
                "does not apply to " + spec.task());
}

absl::Status CheckTask(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  const Task task = TaskOf(spec);
  if (task != kClassification && task != kCausalLm && !data.has_path())
    return BadInput("data: ", spec.task(), " needs data.path");
  if (spec.model().arch() == "unet" && task != kSegmentation)
    return BadInput("model.arch: unet needs `task: segmentation`");
  if (!LearnsTargets(task) && data.target_size() > 1)
    return BadInput("data.target: names several columns, as only multi_label and regression may");
  const bool has_classes = task == kClassification || task == kMultiLabel;
  return Refuse({{"model.program", spec.model().has_program() && task != kClassification},
                 {"metrics", !spec.metrics().empty() && !has_classes},
                 {"data.feed", data.feed() && task != kClassification},
                 {"data.balanced", data.balanced() && task != kClassification},
                 {"data.target", !data.target().empty() && task == kSegmentation},
                 {"data.mixup", data.mixup() > 0 && task == kSegmentation},
                 {"data.cutmix", data.cutmix() > 0 && task == kSegmentation}},
                "does not apply to " + spec.task());
}

absl::Status CheckTextKeys(const v1::JobSpec& spec) {
  const v1::DataSpec& data = spec.data();
  RETURN_IF_ERROR(Refuse({{"data.share_prefixes", data.has_share_prefixes() && !IsCausalLm(spec)}},
                         "needs `task: causal_lm`"));
  if (!IsOnText(spec)) {
    return Refuse(
        {{"task", IsCausalLm(spec)},
         {"model.tokenizer", spec.model().has_tokenizer()},
         {"model.dropout", spec.model().has_dropout() && spec.model().arch() != "mlp"},
         {"data.max_length", data.has_max_length()},
         {"data.text", data.has_text()},
         {"data.tokens", data.has_tokens()}},
        "needs a language model, from model.config, or from model.pretrained without arch");
  }
  if (spec.model().pretrained() == "true")
    return BadInput("model.pretrained: true needs model.arch; name a repository or a folder");
  // Until its configuration has been read, a repository may hold a model of images.
  if (!spec.model().has_transformer() && !spec.model().has_config()) return absl::OkStatus();
  if (!data.has_path())
    return BadInput(
        "data: a language model needs data.path, with its text; a model of images needs "
        "model.arch");
  if (data.has_tokens() && !Sha256::IsDigest(data.tokens()))
    return BadInput("data.tokens: is filled in at submission; leave it out");
  constexpr char kWhy[] = "does not apply to this job on text";
  RETURN_IF_ERROR(RefuseImageKeys(data, kWhy));
  RETURN_IF_ERROR(CheckColumnKeys(data, Columns::kLabels));
  return Refuse({{"data.mixup", data.mixup() > 0},
                 {"data.balanced", data.balanced()},
                 {"data.table", data.has_table()},
                 {"data.pictures", data.has_pictures()},
                 {"loss.class_weights", HasSoftTargets(spec)},
                 {"model.classes", IsCausalLm(spec) && spec.model().has_classes()}},
                kWhy);
}

}  // namespace

void FillTaskDefaults(v1::JobSpec& spec) {
  const Task task = TaskOf(spec);
  if (!spec.loss().has_kind()) spec.mutable_loss()->set_kind(LossesFor(task)[0]);
  if (task == kSegmentation && !spec.loss().has_dice()) spec.mutable_loss()->set_dice(1);
  if (task != kClassification && spec.has_early_stopping() && !spec.early_stopping().has_monitor())
    spec.mutable_early_stopping()->set_monitor("loss");
}

absl::Status CheckColumnKeys(const v1::DataSpec& data, Columns columns) {
  RETURN_IF_ERROR(Refuse({{"data.target", !data.target().empty() && columns == Columns::kNone}},
                         "names a column, and this data has none; leave it out"));
  RETURN_IF_ERROR(Refuse({{"data.image", data.has_image() && columns != Columns::kImages}},
                         "goes only with Parquet files of images"));
  if (columns == Columns::kFeatures) return absl::OkStatus();
  return Refuse({{"data.ignore", !data.ignore().empty()},
                 {"data.categorical", !data.categorical().empty()},
                 {"data.numeric", !data.numeric().empty()},
                 {"data.decimal", data.has_decimal()},
                 {"data.day_first", data.has_day_first()}},
                "goes only with a table of features");
}

absl::Status CheckTaskKeys(const v1::JobSpec& spec) {
  RETURN_IF_ERROR(CheckTextKeys(spec));
  RETURN_IF_ERROR(CheckTask(spec));
  RETURN_IF_ERROR(CheckLoss(spec));
  const v1::ModelSpec& model = spec.model();
  const bool has_widths = model.arch() == "mlp" || model.arch() == "unet";
  RETURN_IF_ERROR(Refuse({{"model.widths", !model.widths().empty() && !has_widths}},
                         "goes only with mlp and unet"));
  RETURN_IF_ERROR(Refuse({{"model.encoder", model.has_encoder() && model.arch() != "unet"}},
                         "goes only with unet"));
  // A repository's architecture is known once its config.json has been read.
  const bool is_unknown = model.has_pretrained() && !model.has_arch() && !model.has_transformer();
  const auto may_be = [&](std::string_view family) {
    return is_unknown || model.arch().starts_with(family);
  };
  RETURN_IF_ERROR(Refuse({{"model.layer_norm_eps",
                           model.has_layer_norm_eps() && !may_be("convnext") && !may_be("vit")}},
                         "goes only with ConvNeXt and ViT"));
  RETURN_IF_ERROR(Refuse({{"model.drop_path_rate",
                           model.has_drop_path_rate() && !may_be("convnext") && !may_be("swin")}},
                         "goes only with ConvNeXt and Swin"));
  // What a path holds is known once it is opened.
  if (!spec.data().has_path()) {
    RETURN_IF_ERROR(CheckColumnKeys(spec.data(), Columns::kNone));
  }
  if (spec.data().has_pictures() && !Sha256::IsDigest(spec.data().pictures()))
    return BadInput("data.pictures: is filled in at submission; leave it out");
  if (!spec.data().has_table()) return absl::OkStatus();
  if (!Sha256::IsDigest(spec.data().table()))
    return BadInput("data.table: is filled in at submission; leave it out");
  return RefuseImageKeys(spec.data(), "does not apply to a table");
}

}  // namespace lockstep::job
