#include "model/zoo/hub/tensors.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::model::zoo {
namespace {

// Replaces the first run of a name's dotted parts that `from` matches, which `^` ties to the name's
// start. Each `#` is a number. The first of them is multiplied by `factor`, and `offset` is added.
struct Rule {
  std::string from;
  std::string to;
  int64_t offset = 0;
  int64_t factor = 1;
};

// Each works on what those before it have left.
using Rules = std::vector<Rule>;

// The whole of `name`, if it starts with what the rule matches.
std::optional<std::string> Rewritten(const Rule& rule, std::string_view name) {
  std::vector<int64_t> numbers;
  for (const char wanted : absl::StripPrefix(rule.from, "^")) {
    if (wanted != '#') {
      if (!absl::ConsumePrefix(&name, {&wanted, 1})) return std::nullopt;
      continue;
    }
    const size_t digits = std::ranges::find_if_not(name, absl::ascii_isdigit) - name.begin();
    int32_t number = 0;
    if (!absl::SimpleAtoi(name.substr(0, digits), &number)) return std::nullopt;
    numbers.push_back(numbers.empty() ? number * rule.factor + rule.offset : number);
    name.remove_prefix(digits);
  }
  if (!name.empty() && name[0] != '.') return std::nullopt;
  std::string result;
  auto number = numbers.begin();
  for (const char next : rule.to)
    absl::StrAppend(&result, next == '#' ? absl::StrCat(*number++) : std::string(1, next));
  return absl::StrCat(result, rule.to.empty() ? absl::StripPrefix(name, ".") : name);
}

std::string Renamed(const Rule& rule, const std::string& name) {
  const size_t starts = rule.from.starts_with('^') ? 1 : name.size();
  for (size_t at = 0; at < starts; ++at) {
    if (at > 0 && name[at - 1] != '.') continue;
    if (const auto rest = Rewritten(rule, std::string_view(name).substr(at)))
      return name.substr(0, at) + *rest;
  }
  return name;
}

absl::Status Rename(const Rules& rules, StoredTensors& tensors) {
  StoredTensors renamed;
  for (const auto& [given, tensor] : tensors) {
    std::string name = given;
    for (const Rule& rule : rules) name = Renamed(rule, name);
    if (!renamed.emplace(name, tensor).second)
      return BadInput("has two tensors that stand for ", Quoted(name));
  }
  tensors = std::move(renamed);
  return absl::OkStatus();
}

// From transformers' names to timm's, and those of early timm for Swin.
Rules FromTransformers(std::string_view arch) {
  if (arch.starts_with("resnet")) {
    return {{"^resnet", ""},
            {"^embedder.embedder.convolution", "conv1"},
            {"^embedder.embedder.normalization", "bn1"},
            {"^encoder.stages.#.layers", "layer#", 1},
            {"layer.#.convolution", "conv#", 1},
            {"layer.#.normalization", "bn#", 1},
            {"shortcut.convolution", "downsample.0"},
            {"shortcut.normalization", "downsample.1"},
            {"^classifier.1", "fc"}};
  }
  if (arch.starts_with("convnext")) {
    return {{"^convnext", ""},
            {"^embeddings.patch_embeddings", "stem.0"},
            {"^embeddings.layernorm", "stem.1"},
            {"^layernorm", "head.norm"},
            {"^classifier", "head.fc"},
            {"^encoder", ""},
            {"layers", "blocks"},
            {"downsampling_layer", "downsample"},
            {"dwconv", "conv_dw"},
            {"layernorm", "norm"},
            {"pwconv#", "mlp.fc#"},
            {"layer_scale_parameter", "gamma"}};
  }
  return {{"^vit", ""},
          {"^swin", ""},
          {"^embeddings.cls_token", "cls_token"},
          {"^embeddings.position_embeddings", "pos_embed"},
          {"^embeddings.patch_embeddings.projection", "patch_embed.proj"},
          {"^embeddings.norm", "patch_embed.norm"},
          {"^encoder.layer", "blocks"},
          {"^encoder.layers", "layers"},
          {"^layernorm", "norm"},
          {"^classifier", "head"},
          {"layernorm_before", "norm1"},
          {"layernorm_after", "norm2"},
          {"attention.attention", "attn"},
          {"attention.self", "attn"},
          {"attention.output.dense", "attn.proj"},
          {"intermediate.dense", "mlp.fc1"},
          {"output.dense", "mlp.fc2"}};
}

// Blocks have a first part that expands, but for those of the first stage.
Rules FromTimmEfficientNet() {
  return {{"^conv_stem", "features.0.0"},
          {"^bn1", "features.0.1"},
          {"^conv_head", "features.8.0"},
          {"^bn2", "features.8.1"},
          {"^classifier.weight", "classifier.1.weight"},
          {"^classifier.bias", "classifier.1.bias"},
          {"^blocks.0.#.conv_dw", "features.1.#.block.0.0"},
          {"^blocks.0.#.bn1", "features.1.#.block.0.1"},
          {"^blocks.0.#.se", "features.1.#.block.1"},
          {"^blocks.0.#.conv_pw", "features.1.#.block.2.0"},
          {"^blocks.0.#.bn2", "features.1.#.block.2.1"},
          {"^blocks.#.#", "features.#.#.block", 1},
          {"conv_pw", "0.0"},
          {"conv_dw", "1.0"},
          {"se", "2"},
          {"conv_reduce", "fc1"},
          {"conv_expand", "fc2"},
          {"conv_pwl", "3.0"},
          {"bn3", "3.1"},
          {"bn#", "#.1", -1}};
}

Rules FromTimmMobileNet() {
  return {{"^conv_stem", "features.0.0"},
          {"^bn1", "features.0.1"},
          {"^conv_head", "features.18.0"},
          {"^bn2", "features.18.1"},
          {"^classifier.weight", "classifier.1.weight"},
          {"^classifier.bias", "classifier.1.bias"},
          {"^blocks.0.0.conv_dw", "features.1.conv.0.0"},
          {"^blocks.0.0.bn1", "features.1.conv.0.1"},
          {"^blocks.0.0.conv_pw", "features.1.conv.1"},
          {"^blocks.0.0.bn2", "features.1.conv.2"},
          {"^blocks.1.#", "features.#.conv", 2},
          {"^blocks.2.#", "features.#.conv", 4},
          {"^blocks.3.#", "features.#.conv", 7},
          {"^blocks.4.#", "features.#.conv", 11},
          {"^blocks.5.#", "features.#.conv", 14},
          {"^blocks.6.#", "features.#.conv", 17},
          {"conv_pw", "0.0"},
          {"conv_dw", "1.0"},
          {"conv_pwl", "2"},
          {"bn3", "3"},
          {"bn#", "#.1", -1}};
}

Rules FromTimmRegNet() {
  return {{"^s1.b#", "trunk_output.block1.block1-#", -1},
          {"^s2.b#", "trunk_output.block2.block2-#", -1},
          {"^s3.b#", "trunk_output.block3.block3-#", -1},
          {"^s4.b#", "trunk_output.block4.block4-#", -1},
          {"conv1", "f.a"},
          {"conv2", "f.b"},
          {"conv3", "f.c"},
          {"se.fc#", "f.se.fc#"},
          {"downsample", "proj"},
          {"conv", "0"},
          {"bn", "1"},
          {"^head.fc", "fc"}};
}

Rules FromTimmConvNext() {
  return {{"^stem", "features.0"},
          {"^stages.#.downsample", "features.#", 0, 2},
          {"^stages.#.blocks", "features.#", 1, 2},
          {"^head.norm", "classifier.0"},
          {"^head.fc", "classifier.2"},
          {"conv_dw", "block.0"},
          {"norm", "block.2"},
          {"mlp.fc#", "block.#", 1, 2},
          {"gamma", "layer_scale"}};
}

Rules FromTimmVit() {
  return {{"^cls_token", "class_token"},
          {"^pos_embed", "encoder.pos_embedding"},
          {"^patch_embed.proj", "conv_proj"},
          {"^blocks.#", "encoder.layers.encoder_layer_#"},
          {"^norm", "encoder.ln"},
          {"^head", "heads.head"},
          {"norm#", "ln_#"},
          {"attn.qkv.weight", "self_attention.in_proj_weight"},
          {"attn.qkv.bias", "self_attention.in_proj_bias"},
          {"attn.proj", "self_attention.out_proj"},
          {"mlp.fc#", "mlp.#", -3, 3}};
}

Rules FromTimmSwin(const StoredTensors& tensors) {
  // Early files merge patches at the end of a stage, and later ones at the start of the next.
  const int64_t offset = tensors.contains("layers.0.downsample.norm.weight") ? 2 : 0;
  return {{"^patch_embed.proj", "features.0.0"},
          {"^patch_embed.norm", "features.0.2"},
          {"^layers.#.downsample", "features.#", offset, 2},
          {"^layers.#.blocks", "features.#", 1, 2},
          {"^head.fc", "head"},
          {"mlp.fc#", "mlp.#", -3, 3}};
}

Rules FromTimm(std::string_view arch, const StoredTensors& tensors) {
  if (arch.starts_with("convnext")) return FromTimmConvNext();
  if (arch.starts_with("efficientnet")) return FromTimmEfficientNet();
  if (arch.starts_with("mobilenet")) return FromTimmMobileNet();
  if (arch.starts_with("regnet")) return FromTimmRegNet();
  if (arch.starts_with("swin")) return FromTimmSwin(tensors);
  if (arch.starts_with("vit")) return FromTimmVit();
  return {};
}

// transformers has a layer each for queries, keys and values.
absl::Status JoinProjections(StoredTensors& tensors, std::list<std::string>& bytes) {
  for (const auto& [name, query] : StoredTensors(tensors)) {
    if (!absl::StrContains(name, ".query.") || query.shape.empty()) continue;
    std::string& joined = bytes.emplace_back();
    for (const char* part : {".query.", ".key.", ".value."}) {
      const std::string own = absl::StrReplaceAll(name, {{".query.", part}});
      const auto found = tensors.extract(own);
      if (!found || found.mapped().shape != query.shape || found.mapped().dtype != query.dtype)
        return BadInput("lacks a ", Quoted(own), " like its ", Quoted(name));
      joined += found.mapped().bytes;
    }
    StoredTensor& all = tensors[absl::StrReplaceAll(name, {{".query.", ".qkv."}})];
    all = {query.dtype, query.shape, joined};
    all.shape[0] *= 3;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredTensors> FromHub(const HubModel& model, StoredTensors tensors,
                                      std::list<std::string>& bytes) {
  if (model.library == Library::kTransformers) {
    RETURN_IF_ERROR(Rename(FromTransformers(model.arch), tensors));
    RETURN_IF_ERROR(JoinProjections(tensors, bytes));
  }
  RETURN_IF_ERROR(Rename(FromTimm(model.arch, tensors), tensors));
  // No classifier reads the pooler, and the others follow from the sizes.
  std::erase_if(tensors, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.starts_with("pooler.") || name.ends_with(".attn_mask") ||
           name.ends_with(".relative_position_index");
  });
  for (auto& [name, tensor] : tensors) {
    if (name.ends_with(".layer_scale") && tensor.shape.size() == 1)
      tensor.shape = {tensor.shape[0], 1, 1};
  }
  return tensors;
}

StoredTensors AsEncoder(StoredTensors tensors) {
  if (!tensors.contains("conv1.weight")) return tensors;
  StoredTensors renamed;
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with("fc.")) renamed["encoder." + name] = tensor;
  }
  return renamed;
}

}  // namespace lockstep::model::zoo
