#include "model/zoo/hub/config.h"

#include <map>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "model/zoo/settings.h"
#include "model/zoo/zoo.h"

namespace lockstep::model::zoo {
namespace {

// timm's EfficientNets from B5 on, its V2s and its MobileNetV3s have other epsilons or padding.
std::map<std::string, std::string> TimmArchitectures() {
  std::map<std::string, std::string> names = {
      {"deit_base_patch16_224", "vit_b_16"},
      {"deit_base_patch16_384", "vit_b_16"},
      {"mobilenetv2_100", "mobilenet_v2"},
      {"regnetx_004_tv", "regnet_x_400mf"},
      {"regnetx_008", "regnet_x_800mf"},
      {"regnetx_016", "regnet_x_1_6gf"},
      {"regnetx_032", "regnet_x_3_2gf"},
      {"regnetx_080", "regnet_x_8gf"},
      {"regnetx_160", "regnet_x_16gf"},
      {"regnetx_320", "regnet_x_32gf"},
      {"regnety_004", "regnet_y_400mf"},
      {"regnety_008_tv", "regnet_y_800mf"},
      {"regnety_016", "regnet_y_1_6gf"},
      {"regnety_032", "regnet_y_3_2gf"},
      {"regnety_080_tv", "regnet_y_8gf"},
      {"regnety_160", "regnet_y_16gf"},
      {"regnety_320", "regnet_y_32gf"},
      {"swin_base_patch4_window7_224", "swin_b"},
      {"swin_small_patch4_window7_224", "swin_s"},
      {"swin_tiny_patch4_window7_224", "swin_t"},
      {"vit_base_patch16_224", "vit_b_16"},
      {"vit_base_patch16_384", "vit_b_16"},
      {"vit_base_patch32_224", "vit_b_32"},
      {"vit_base_patch32_384", "vit_b_32"},
      {"vit_huge_patch14_224", "vit_h_14"},
      {"vit_large_patch16_224", "vit_l_16"},
      {"vit_large_patch16_384", "vit_l_16"},
      {"vit_large_patch32_224", "vit_l_32"},
      {"vit_large_patch32_384", "vit_l_32"},
  };
  for (const Entry& entry : All()) {
    const std::string& name = entry.name;
    if (absl::StrContains(name, "resne") || name.starts_with("densenet") ||
        name.starts_with("convnext") || (name.starts_with("efficientnet_b") && name.back() < '5')) {
      names[name] = name;
    }
  }
  return names;
}

double TakeDropPathRate(Settings& from, double otherwise) {
  const double rate = from.Take("drop_path_rate", otherwise);
  Require(0 <= rate && rate < 1, "drop_path_rate: must be at least 0 and below 1");
  return rate;
}

// timm builds its model from the name and `model_args` alone.
HubModel ReadTimm(Settings& from) {
  const auto name = from.Take<std::string>("architecture", "");
  const std::map<std::string, std::string> known = TimmArchitectures();
  Require(known.contains(name), "architecture: the zoo has nothing that computes timm's ",
          Quoted(name), "; lockstep.fit trains any module");
  const std::string& arch = known.at(name);
  Settings arguments(from.Take("model_args", Json::object()), "model_args.");
  const char* pooling = arch.starts_with("vit") ? "token" : "avg";
  from.Expect("global_pool", pooling);
  arguments.Expect("global_pool", pooling);
  arguments.Expect("in_chans", 3);
  if (arch.starts_with("swin")) arguments.Expect("img_size", 224);
  HubModel model = {arch, Library::kTimm};
  if ((arch.starts_with("convnext") || arch.starts_with("swin")) &&
      arguments.Gives("drop_path_rate"))
    model.drop_path_rate = TakeDropPathRate(arguments, 0);
  for (const char* key : {"drop_rate", "drop_path_rate"}) {
    if (arguments.Take(key, 0.0) != 0) model.ignored.push_back(absl::StrCat("model_args.", key));
  }
  arguments.RefuseUnknownKeys("num_classes img_size");
  return model;
}

using Sizes = std::map<std::string, Json>;

// The first member has transformers' defaults.
std::string ChooseSize(Settings& from, const std::vector<std::pair<std::string, Sizes>>& members) {
  Sizes given;
  for (const auto& [key, value] : members[0].second) given[key] = from.Take(key.c_str(), value);
  std::string nearest;
  std::vector<std::string> fewest;
  for (const auto& [arch, sizes] : members) {
    std::vector<std::string> differences;
    for (const auto& [key, value] : sizes) {
      if (given[key] == value) continue;
      differences.push_back(absl::StrCat(key, ": is ", Printable(given[key].dump().substr(0, 60)),
                                         ", not ", value.dump()));
    }
    if (differences.empty()) return arch;
    if (!fewest.empty() && differences.size() >= fewest.size()) continue;
    nearest = arch;
    fewest = differences;
  }
  throw ShapeError(absl::StrJoin(fewest, "; "), " as in ", nearest, ", the zoo's nearest model");
}

void ExpectPlainAttention(Settings& from) {
  from.Expect("hidden_act", "gelu");
  from.Expect("qkv_bias", true);
  from.Expect("hidden_dropout_prob", 0);
  from.Expect("attention_probs_dropout_prob", 0);
}

std::string ReadVit(Settings& from) {
  ExpectPlainAttention(from);
  const auto sizes = [](int patch, int layers, int heads, int width) -> Sizes {
    return {{"patch_size", patch},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"hidden_size", width},
            {"intermediate_size", 4 * width}};
  };
  return ChooseSize(from, {{"vit_b_16", sizes(16, 12, 12, 768)},
                           {"vit_b_32", sizes(32, 12, 12, 768)},
                           {"vit_l_16", sizes(16, 24, 16, 1024)},
                           {"vit_l_32", sizes(32, 24, 16, 1024)},
                           {"vit_h_14", sizes(14, 32, 16, 1280)}});
}

std::string ReadResNet(Settings& from) {
  from.Expect("hidden_act", "relu");
  from.Expect("embedding_size", 64);
  from.Expect("downsample_in_first_stage", false);
  from.Expect("downsample_in_bottleneck", false);
  const auto sizes = [](const char* block, int width, const std::vector<int>& depths) -> Sizes {
    return {{"layer_type", block},
            {"hidden_sizes", std::vector{width, 2 * width, 4 * width, 8 * width}},
            {"depths", depths}};
  };
  return ChooseSize(from, {{"resnet50", sizes("bottleneck", 256, {3, 4, 6, 3})},
                           {"resnet18", sizes("basic", 64, {2, 2, 2, 2})},
                           {"resnet34", sizes("basic", 64, {3, 4, 6, 3})},
                           {"resnet101", sizes("bottleneck", 256, {3, 4, 23, 3})},
                           {"resnet152", sizes("bottleneck", 256, {3, 8, 36, 3})}});
}

std::string ReadConvNext(Settings& from) {
  from.Expect("hidden_act", "gelu");
  from.Expect("patch_size", 4);
  from.Expect("num_stages", 4);
  Require(from.Take("layer_scale_init_value", 1e-6) > 0, "layer_scale_init_value: must be above 0");
  const auto sizes = [](int width, int third_depth) -> Sizes {
    return {{"hidden_sizes", std::vector{width, 2 * width, 4 * width, 8 * width}},
            {"depths", std::vector{3, 3, third_depth, 3}}};
  };
  return ChooseSize(from, {{"convnext_tiny", sizes(96, 9)},
                           {"convnext_small", sizes(96, 27)},
                           {"convnext_base", sizes(128, 27)},
                           {"convnext_large", sizes(192, 27)}});
}

std::string ReadSwin(Settings& from) {
  ExpectPlainAttention(from);
  from.Expect("image_size", 224);
  from.Expect("patch_size", 4);
  from.Expect("window_size", 7);
  from.Expect("mlp_ratio", 4);
  from.Expect("layer_norm_eps", 1e-5);
  from.Expect("use_absolute_embeddings", false);
  const auto sizes = [](int heads, int third_depth) -> Sizes {
    return {{"embed_dim", 32 * heads},
            {"num_heads", std::vector{heads, 2 * heads, 4 * heads, 8 * heads}},
            {"depths", std::vector{2, 2, third_depth, 2}}};
  };
  return ChooseSize(from,
                    {{"swin_t", sizes(3, 6)}, {"swin_s", sizes(3, 18)}, {"swin_b", sizes(4, 18)}});
}

// These concern other heads or the initialisation, follow from other keys, or are not read by
// transformers either.
constexpr std::string_view kIgnoredImageKeys =
    "problem_type image_size initializer_range encoder_stride pooler_act "
    "pooler_output_size out_features out_indices stage_names hidden_size num_layers path_norm "
    "patch_norm drop_path_rate";

HubModel ReadTransformers(Settings& from) {
  const auto family = from.Take<std::string>("model_type", "");
  const std::map<std::string, std::string (*)(Settings&)> readers = {
      {"convnext", ReadConvNext}, {"resnet", ReadResNet}, {"swin", ReadSwin}, {"vit", ReadVit}};
  Require(readers.contains(family), "model_type: ", Quoted(family),
          " is not supported; the zoo has transformers' convnext, resnet, swin and vit, and "
          "lockstep.fit trains any module");
  HubModel model = {readers.at(family)(from), Library::kTransformers};
  if (family == "convnext" || family == "vit") {
    const double epsilon = from.Take("layer_norm_eps", 1e-12);
    Require(0 < epsilon && epsilon <= 1, "layer_norm_eps: must be above 0 and at most 1");
    model.layer_norm_eps = epsilon;
  }
  if (family == "convnext") model.drop_path_rate = TakeDropPathRate(from, 0);
  if (family == "swin") model.drop_path_rate = TakeDropPathRate(from, 0.1);
  model.classes = ReadClasses(from);
  for (std::string& name : model.classes) name = Printable(name);
  from.Expect("num_channels", 3);
  from.Expect("pruned_heads", Json::object());
  from.RefuseUnknownKeys(absl::StrCat(kInAnyConfig, " ", kIgnoredImageKeys));
  return model;
}

}  // namespace

bool IsOfImages(std::string_view json) {
  const Json config = ParseConfig(json).value_or(Json());
  const auto has = [&](const char* key) { return config.contains(key); };
  return !has("vocab_size") &&
         (has("architecture") || (has("model_type") && (has("num_channels") || has("image_size"))));
}

absl::StatusOr<HubModel> ReadHubConfig(std::string_view json) try {
  ASSIGN_OR_RETURN(Json parsed, ParseConfig(json));
  Settings from(std::move(parsed), "");
  return from.Gives("architecture") ? ReadTimm(from) : ReadTransformers(from);
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

}  // namespace lockstep::model::zoo
