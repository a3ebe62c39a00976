#include "job/complete.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <absl/log/absl_check.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "base/s3_url.h"
#include "base/text.h"
#include "job/labels.h"
#include "job/metrics.h"
#include "job/recipe.h"
#include "job/shard_size.h"
#include "job/sharing.h"
#include "job/task_keys.h"
#include "job/yaml_reader.h"

namespace lockstep::job {
namespace {

absl::Status CheckNumber(const std::string& text, const v1::FieldRule& rule) {
  if (text == rule.unlimited()) return absl::OkStatus();
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return BadInput("must be finite");
  const auto outside = [&](std::string_view relation, double bound) {
    const bool whole = bound == std::floor(bound) && std::abs(bound) < 1e15;
    return BadInput("must be ", relation, " ",
                    whole ? WithCommas(static_cast<int64_t>(bound)) : absl::StrCat(bound),
                    ", but is ", text);
  };
  if (rule.has_min() && value < rule.min()) return outside("at least", rule.min());
  if (rule.has_max() && value > rule.max()) return outside("at most", rule.max());
  if (rule.has_above() && value <= rule.above()) return outside("above", rule.above());
  if (rule.has_below() && value >= rule.below()) return outside("below", rule.below());
  return absl::OkStatus();
}

absl::Status CheckUrls(const v1::JobSpec& spec) {
  const v1::ModelSpec& model = spec.model();
  for (const auto& [field, text] : {std::pair{"data.path", spec.data().path()},
                                    {"data.eval_path", spec.data().eval_path()},
                                    {"model.weights", model.weights()},
                                    {"model.config", model.config()}}) {
    if (S3Url::IsOne(text)) {
      RETURN_IF_ERROR(At(field, S3Url::Parse(text).status()));
    }
  }
  for (const auto& [field, text] : {std::pair{"model.onnx", model.onnx()},
                                    {"model.program", model.program()},
                                    {"model.pretrained", model.pretrained()},
                                    {"model.tokenizer", model.tokenizer()}}) {
    if (S3Url::IsOne(text))
      return BadInput(field, ": cannot be in S3; of a model, only weights and config can");
  }
  return absl::OkStatus();
}

// The rules would refuse a repository's name too, but would suggest a member of the zoo.
absl::Status CheckZooNames(const v1::ModelSpec& model) {
  for (const auto& [field, name] :
       {std::pair{"model.arch", model.arch()}, {"model.encoder", model.encoder()}}) {
    if (!absl::StrContains(name, '/')) continue;
    return BadInput(field, ": ", Quoted(name),
                    " is not in the zoo; give a repository as model.pretrained");
  }
  return absl::OkStatus();
}

absl::Status CheckText(const std::string& text, const v1::FieldRule& rule) {
  const size_t longest = rule.path() || rule.maybe_folder() || rule.verbatim() ? 4096 : 200;
  if (text.empty()) return BadInput("must not be empty");
  if (text.size() > longest) return BadInput("must be at most ", longest, " bytes long");
  if (Printable(text) != text) return BadInput("must be one line of text, without control codes");
  const std::vector<std::string> choices(rule.choices().begin(), rule.choices().end());
  if (choices.empty() || std::ranges::find(choices, text) != choices.end()) return absl::OkStatus();
  return BadInput(Quoted(text), " is not supported; ", Suggest(text, choices));
}

absl::Status CompleteMessage(Message& message, const std::string& path);

absl::Status CompleteValue(Message& message, const Field& field, int index,
                           const std::string& path) {
  const auto& reflection = *message.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      return CompleteMessage(field.is_repeated()
                                 ? *reflection.MutableRepeatedMessage(&message, &field, index)
                                 : *reflection.MutableMessage(&message, &field),
                             path);
    case Field::CPPTYPE_BOOL:
      return absl::OkStatus();
    case Field::CPPTYPE_STRING:
      return At(path, CheckText(ScalarText(message, field, index), RuleOf(field)));
    default:
      return At(path, CheckNumber(ScalarText(message, field, index), RuleOf(field)));
  }
}

absl::Status CompleteField(Message& message, const Field& field, const std::string& path) {
  const v1::FieldRule& rule = RuleOf(field);
  if (!Applies(message, field)) {
    if (!Has(message, field)) return absl::OkStatus();
    return BadInput(path, ": applies only when kind is ", absl::StrJoin(rule.only_for(), " or "));
  }
  if (!Has(message, field)) {
    if (rule.required()) return BadInput(path, ": is required");
    if (rule.default_value().empty()) return absl::OkStatus();
    Origins unused;
    ABSL_CHECK_OK(ReadInto({.text = rule.default_value()}, field.name(), message, unused));
  }
  for (const std::string& name : rule.excludes()) {
    if (!IsOn(message, field) || !IsOn(message, *message.GetDescriptor()->FindFieldByName(name)))
      continue;
    return BadInput(path, ": cannot be given together with ", name);
  }
  if (!field.is_repeated()) return CompleteValue(message, field, 0, path);

  const int size = message.GetReflection()->FieldSize(message, &field);
  if (size < rule.min_items() || (rule.max_items() > 0 && size > rule.max_items())) {
    return BadInput(path, ": must have ", rule.min_items() == rule.max_items() ? "" : "at most ",
                    Count(rule.max_items(), "item"), ", but has ", size);
  }
  for (int i = 0; i < size; ++i) {
    RETURN_IF_ERROR(CompleteValue(message, field, i, Child(path, absl::StrCat(i))));
  }
  return absl::OkStatus();
}

absl::Status CompleteMessage(Message& message, const std::string& path) {
  const MessageType& type = *message.GetDescriptor();
  if (!message.GetReflection()->GetUnknownFields(message).empty()) {
    return BadInput(path.empty() ? "the job" : path, ": has a field that this version lacks");
  }
  for (int i = 0; i < type.real_oneof_decl_count(); ++i) {
    const auto& choice = *type.real_oneof_decl(i);
    if (message.GetReflection()->HasOneof(message, &choice)) continue;
    std::vector<std::string_view> names;
    names.reserve(choice.field_count());
    for (int j = 0; j < choice.field_count(); ++j) names.push_back(choice.field(j)->name());
    return BadInput(path, ": needs one of ", absl::StrJoin(names, ", "));
  }
  for (int i = 0; i < type.field_count(); ++i) {
    RETURN_IF_ERROR(CompleteField(message, *type.field(i), Child(path, type.field(i)->name())));
  }
  return absl::OkStatus();
}

void FillSyncDefaults(v1::SyncSpec& sync) {
  if (!sync.has_mode()) sync.set_mode(sync.has_staleness() ? "bounded_staleness" : "sync");
  if (sync.mode() == "bounded_staleness" && !sync.has_staleness()) sync.set_staleness(4);
  if (!sync.has_kind()) {
    const bool plain = sync.mode() == "sync" && sync.compression().kind() == "none";
    sync.set_kind(plain ? "allreduce" : "parameter_server");
  }
}

absl::Status CheckSharing(const v1::JobSpec& spec) {
  if (SlicesOptimizer(spec) && spec.sync().kind() != "allreduce")
    return BadInput(
        "sync.zero: needs sync.kind to be allreduce; servers share the optimizer already");
  if (SlicesOptimizer(spec) && PrecisionOf(spec).fp8)
    return BadInput("sync.zero: needs the state in fp32, and precision is ", spec.precision());
  if (spec.sync().order() == "chain" && !SumsExactly(spec))
    return BadInput("sync.order: cannot be chain, since ", WhyNotReproducible(spec));
  if (SlicesOptimizer(spec) && spec.data().feed()) {
    return BadInput(
        "sync.zero: needs stored data, since its workers cannot leave a step whose "
        "samples never come; give fit arrays or a path");
  }
  if (spec.model().has_frozen_precision() && !spec.model().has_lora())
    return BadInput("model.frozen_precision: goes only with model.lora");
  return absl::OkStatus();
}

absl::Status CheckSync(const v1::SyncSpec& sync) {
  if (sync.mode() != "bounded_staleness" && sync.has_staleness()) {
    return BadInput("sync.staleness: does not apply when sync.mode is ", sync.mode());
  }
  if (sync.kind() != "allreduce") return absl::OkStatus();
  constexpr char kNeedsServer[] = " needs sync.kind to be parameter_server";
  if (sync.mode() != "sync") return BadInput("sync.mode: ", sync.mode(), kNeedsServer);
  if (sync.compression().kind() == "none") return absl::OkStatus();
  return BadInput("sync.compression: ", sync.compression().kind(), kNeedsServer);
}

void FillStrides(google::protobuf::RepeatedPtrField<v1::Layer>& layers) {
  const auto fill = [](auto& pool) {
    if (pool.stride().empty()) *pool.mutable_stride() = pool.kernel_size();
  };
  for (v1::Layer& layer : layers) {
    if (layer.has_max_pool2d()) fill(*layer.mutable_max_pool2d());
    if (layer.has_avg_pool2d()) fill(*layer.mutable_avg_pool2d());
    if (layer.has_residual()) {
      FillStrides(*layer.mutable_residual()->mutable_layers());
      FillStrides(*layer.mutable_residual()->mutable_shortcut());
    }
    if (!layer.has_parallel()) continue;
    for (v1::Branch& branch : *layer.mutable_parallel()->mutable_branches()) {
      FillStrides(*branch.mutable_layers());
    }
  }
}

void FillDefaultsThatFollowOtherFields(v1::JobSpec& spec) {
  FillSyncDefaults(*spec.mutable_sync());
  if (const absl::StatusOr<bool> wanted = ParseBool(spec.model().pretrained()); wanted.ok()) {
    spec.mutable_model()->set_pretrained("true");
    if (!*wanted) spec.mutable_model()->clear_pretrained();
  }
  if (v1::OptimizerSpec& optimizer = *spec.mutable_optimizer(); !optimizer.has_weight_decay()) {
    optimizer.set_weight_decay(optimizer.kind() == "adamw" || optimizer.kind() == "lamb" ? 0.01
                                                                                         : 0);
  }
  if (!spec.has_shard_size()) spec.set_shard_size(DefaultShardSize(spec));
  if (!spec.eval().has_batch_size()) spec.mutable_eval()->set_batch_size(spec.batch_size());
  if (!spec.workers().has_max()) spec.mutable_workers()->set_max(spec.workers().min());
  v1::ModelSpec& model = *spec.mutable_model();
  FillStrides(*model.mutable_layers());
  if (model.widths().empty() && !model.has_encoder()) {
    static constexpr int32_t kMlp[] = {256, 256};
    static constexpr int32_t kUNet[] = {16, 32, 64, 128};
    if (model.arch() == "mlp") model.mutable_widths()->Assign(std::begin(kMlp), std::end(kMlp));
    if (model.arch() == "unet") model.mutable_widths()->Assign(std::begin(kUNet), std::end(kUNet));
  }
}

// Those of PyTorch and timm, where they are not the ones in the job's schema.
void FillOptimizerDefaults(v1::OptimizerSpec& optimizer) {
  const std::string& kind = optimizer.kind();
  if (!optimizer.has_lr()) {
    if (kind == "rmsprop" || kind == "adagrad") optimizer.set_lr(0.01);
    if (kind == "adadelta") optimizer.set_lr(1);
    if (kind == "lion") optimizer.set_lr(1e-4);
  }
  if (!optimizer.has_eps()) {
    if (kind == "adadelta" || kind == "lamb") optimizer.set_eps(1e-6);
    if (kind == "adagrad") optimizer.set_eps(1e-10);
  }
  if (kind == "muon") {
    if (!optimizer.has_momentum()) optimizer.set_momentum(0.95);
    if (!optimizer.has_weight_decay()) optimizer.set_weight_decay(0.1);
  }
  if (kind == "lion" && optimizer.betas().empty()) {
    optimizer.add_betas(0.9);
    optimizer.add_betas(0.99);
  }
}

absl::Status CheckOptimizer(const v1::JobSpec& spec) {
  const v1::OptimizerSpec& optimizer = spec.optimizer();
  const auto has_a_rate = [](const auto& group) { return group.lr() > 0; };
  if (optimizer.lr() == 0 && std::ranges::any_of(optimizer.groups(), has_a_rate)) {
    return BadInput(
        "optimizer.lr: must be above 0 if a group's is; use model.freeze to keep layers as they "
        "are");
  }
  if (optimizer.nesterov() && optimizer.momentum() == 0)
    return BadInput("optimizer.nesterov: needs a momentum above 0");
  if (optimizer.centered() && optimizer.momentum() != 0)
    return BadInput("optimizer.centered: cannot be given together with a momentum");
  if ((optimizer.kind() == "lamb" || optimizer.kind() == "muon") &&
      spec.sync().kind() != "allreduce" && spec.sync().servers() > 1) {
    return BadInput("sync.servers: must be 1 for ", optimizer.kind(),
                    ", which needs each tensor in one place");
  }
  if (PrecisionOf(spec).fp8 && spec.has_ema())
    return BadInput("ema: needs the weights in fp32, and precision is ", spec.precision());
  if (PrecisionOf(spec).fp8 && UpdateRuleOf(spec).kind > ops::OptimizerKind::kAdamW)
    return BadInput("optimizer.kind: must be sgd, adam or adamw when precision is ",
                    spec.precision());
  return absl::OkStatus();
}

absl::Status CheckObjectives(const v1::JobSpec& spec) {
  const auto check = [&](const std::string& text) -> absl::Status {
    if (text.empty()) return absl::OkStatus();
    // A captured program's own metrics are known only once it is read.
    const std::vector<std::string> usual = MetricNamesOf(spec);
    if (!spec.model().has_program() && !absl::StrContains(text, ':') &&
        !Objective::Parse(text).ok())
      return Objective{text}.CheckAmong(usual);
    ASSIGN_OR_RETURN(const Objective objective, Objective::Parse(text));
    return spec.model().has_program() ? absl::OkStatus() : objective.CheckAmong(usual);
  };
  RETURN_IF_ERROR(At("checkpoint.best_by", check(spec.checkpoint().best_by())));
  return At("early_stopping.monitor", check(spec.early_stopping().monitor()));
}

absl::Status CheckFieldsTogether(const v1::JobSpec& spec) {
  if (spec.model().layers().empty() && !spec.model().has_arch() && !ImportsItsModel(spec) &&
      !IsOnText(spec)) {
    return BadInput("model: needs one of layers, arch, onnx, program, pretrained, config");
  }
  RETURN_IF_ERROR(CheckTaskKeys(spec));
  RETURN_IF_ERROR(CheckOptimizer(spec));
  RETURN_IF_ERROR(CheckObjectives(spec));
  if (spec.schedule().kind() == "captured" && !spec.model().has_program())
    return BadInput("schedule.kind: captured goes only with model.program");
  RETURN_IF_ERROR(CheckUrls(spec));
  if (spec.data().has_eval_path() && !spec.data().has_path()) {
    return BadInput("data.eval_path: goes only with data.path");
  }
  if (spec.workers().max() < spec.workers().min()) {
    return BadInput("workers.max: is ", spec.workers().max(), ", which is below workers.min, ",
                    spec.workers().min());
  }
  if (ShardsInBatch(spec) > kMaxShards) {
    return BadInput("shard_size: cuts a batch into ", Count(ShardsInBatch(spec), "shard"),
                    "; the limit is ", WithCommas(kMaxShards));
  }
  if (spec.start_epoch() >= spec.epochs()) {
    return BadInput("start_epoch: is ", spec.start_epoch(), ", which leaves none of the job's ",
                    Count(spec.epochs(), "epoch"));
  }
  for (const std::string& label : spec.workers().labels()) {
    RETURN_IF_ERROR(At("workers.labels", CheckLabel(label)));
  }
  if (spec.workers().has_gpu() && spec.device().starts_with("cpu")) {
    return BadInput("workers.gpu: does not apply when device is cpu");
  }
  if (spec.device() == "cpu:amx" && spec.precision() != "bf16") {
    return BadInput("device: cpu:amx multiplies only in bf16, and precision is ", spec.precision());
  }
  RETURN_IF_ERROR(CheckSync(spec.sync()));
  RETURN_IF_ERROR(CheckSharing(spec));
  return At("device", ParseDevice(spec.device()).status());
}

}  // namespace

absl::Status ApplyRules(Message& message) { return CompleteMessage(message, ""); }

absl::Status Complete(v1::JobSpec& spec) {
  // It is kept without a use otherwise, so that --set can change the precision of a run's job.yaml.
  if (PrecisionOf(spec).scales_loss) spec.mutable_loss_scale();
  if (spec.has_optimizer()) FillOptimizerDefaults(*spec.mutable_optimizer());
  FillTaskDefaults(spec);
  RETURN_IF_ERROR(CheckZooNames(spec.model()));
  RETURN_IF_ERROR(ApplyRules(spec));
  FillDefaultsThatFollowOtherFields(spec);
  absl::AsciiStrToLower(spec.mutable_device());
  return CheckFieldsTogether(spec);
}

}  // namespace lockstep::job
