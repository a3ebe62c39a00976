#include "job/recipe.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "base/math.h"
#include "base/text.h"

namespace lockstep::job {

int64_t ShardsInBatch(const v1::JobSpec& spec) {
  return CeilDiv(spec.batch_size(), spec.shard_size());
}

bool IsAsynchronous(const v1::JobSpec& spec) { return spec.sync().mode() != "sync"; }

int64_t FewestWorkers(const v1::JobSpec& spec) {
  return std::min<int64_t>(spec.workers().min(), MaxWorkers(spec));
}

int64_t MaxWorkers(const v1::JobSpec& spec) {
  const int64_t most = spec.workers().max();
  return IsAsynchronous(spec) ? most : std::min(most, ShardsInBatch(spec));
}

std::string WhyNotReproducible(const v1::JobSpec& spec) {
  if (IsAsynchronous(spec)) return "sync.mode is " + spec.sync().mode();
  const std::string& compression = spec.sync().compression().kind();
  if (compression != "none") return "sync.compression is " + compression;
  if (PrecisionOf(spec).fp8) return "precision is " + spec.precision();
  return spec.reproducible() ? "" : "reproducible is false";
}

ops::Precision PrecisionOf(const v1::JobSpec& spec) {
  using enum ops::DType;
  const std::string& name = spec.precision();
  if (name == "tf32") return {kTf32};
  if (name == "bf16") return {kBf16};
  if (name == "fp16") return {.activations = kF16, .scales_loss = true};
  if (!name.starts_with("fp8")) return {};
  ops::Precision precision = {.activations = kBf16, .fp8 = true, .packing = {kScaledF16}};
  if (name != "fp8_o1") precision.packing = {kScaledF16, {kScaledE4M3, kScaledF16}};
  precision.fp8_copy = name == "fp8_o3";
  return precision;
}

ops::UpdateRule UpdateRuleOf(const v1::JobSpec& spec) {
  const v1::OptimizerSpec& optimizer = spec.optimizer();
  const ops::Precision precision = PrecisionOf(spec);
  ops::UpdateRule rule = {
      .weight_decay = optimizer.weight_decay(),
      .clip_norm = optimizer.clip_norm(),
      .growth_interval = precision.scales_loss ? spec.loss_scale().growth_interval() : 0,
      .packing = precision.packing};
  using enum ops::OptimizerKind;
  for (const auto& [name, kind] : {std::pair{"adam", kAdam},
                                   {"adamw", kAdamW},
                                   {"rmsprop", kRmsprop},
                                   {"adadelta", kAdadelta},
                                   {"adagrad", kAdagrad},
                                   {"lion", kLion},
                                   {"lamb", kLamb},
                                   {"muon", kMuon}}) {
    if (optimizer.kind() == name) rule.kind = kind;
  }
  rule.momentum = optimizer.momentum();
  rule.nesterov = optimizer.nesterov();
  rule.centered = optimizer.centered();
  rule.lr_decay = optimizer.lr_decay();
  rule.initial_accumulator = optimizer.initial_accumulator_value();
  if (optimizer.has_eps()) rule.epsilon = optimizer.eps();
  if (optimizer.has_alpha()) rule.beta2 = optimizer.alpha();
  if (optimizer.has_rho()) rule.beta2 = optimizer.rho();
  if (optimizer.betas_size() == 2) {
    rule.beta1 = optimizer.betas(0);
    rule.beta2 = optimizer.betas(1);
  }
  return rule;
}

bool HasSoftTargets(const v1::JobSpec& spec) {
  return spec.data().mixup() > 0 || spec.data().cutmix() > 0 || spec.loss().balanced() ||
         !spec.loss().class_weights().empty();
}

bool StartsFromAFile(const v1::JobSpec& spec) {
  return spec.model().has_weights() || spec.model().has_pretrained() || ImportsItsModel(spec);
}

bool ImportsItsModel(const v1::JobSpec& spec) {
  return spec.model().has_onnx() || spec.model().has_program();
}

bool IsOnText(const v1::JobSpec& spec) {
  const v1::ModelSpec& model = spec.model();
  return model.has_transformer() || model.has_config() ||
         (model.has_pretrained() && !model.has_arch());
}

std::string ImportedField(const v1::JobSpec& spec) {
  return spec.model().has_program() ? "model.program" : "model.onnx";
}

const std::string& ImportedFile(const v1::JobSpec& spec) {
  return spec.model().has_program() ? spec.model().program() : spec.model().onnx();
}

absl::StatusOr<DeviceChoice> ParseDevice(std::string_view device) {
  using enum DeviceChoice::Kind;
  if (device == "auto") return DeviceChoice{kAuto};
  if (device == "cpu") return DeviceChoice{kCpu};
  if (device == "cpu:amx") return DeviceChoice{.kind = kCpu, .amx = true};
  if (device == "cuda") return DeviceChoice{kCuda};
  std::string_view number = device;
  if (int index = 0;
      absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &index) && index >= 0) {
    return DeviceChoice{kCuda, index};
  }
  return BadInput(Quoted(device),
                  " is not supported; the choices are auto, cpu, cpu:amx, cuda and cuda:N");
}

}  // namespace lockstep::job
