#include "cli/run/pretrained.h"

#include <array>
#include <list>
#include <optional>

#include "base/file_bytes.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cli/s3/inputs.h"
#include "data/fetch/hub.h"
#include "data/fetch/s3_mirror.h"
#include "data/formats/idx.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "model/safetensors.h"
#include "model/zoo/hub/tensors.h"
#include "model/zoo/text/config.h"
#include "model/zoo/text/transformer.h"
#include "model/zoo/zoo.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

int64_t ChannelsOf(const v1::DataSpec& spec) {
  if (const std::optional<data::DatasetInfo> info = data::InfoOf(spec)) return info->shape.channels;
  const absl::StatusOr<S3Url> url = S3Url::Parse(spec.path());
  const absl::StatusOr<std::optional<data::IdxFiles>> idx =
      data::FindIdxFiles(url.ok() ? data::HeldMirror(*url).value_or("") : Path(spec.path()));
  return idx.ok() && *idx ? 1 : 3;
}

void FillPreprocessing(const data::Pretrained& found, v1::JobSpec& spec) {
  v1::DataSpec& data = *spec.mutable_data();
  const bool had_its_own = !data.eval_transforms().empty();
  data::FillForWeights(found.preprocessing, ChannelsOf(data), spec);
  if (!found.squashes || had_its_own || data.eval_transforms().empty()) return;
  v1::Resize& resize = *data.mutable_eval_transforms(0)->mutable_resize();
  resize.add_size(resize.size(0));
}

// Part of a converted file's name. Raise it when the same tensors would give another file.
constexpr int kConversionVersion = 1;

// What makes a repository's tensors the model's.
struct Conversion {
  std::optional<model::zoo::HubModel> hub;
  bool is_encoder = false;
  // The name of a layer to leave out, if any.
  std::string dropped_head;

  absl::StatusOr<model::StoredTensors> Apply(model::StoredTensors tensors,
                                             std::list<std::string>& bytes) const {
    if (hub) {
      ASSIGN_OR_RETURN(tensors, model::zoo::FromHub(*hub, std::move(tensors), bytes));
    }
    if (!dropped_head.empty()) {
      for (const char* part : {".weight", ".bias"}) tensors.erase(dropped_head + part);
    }
    return is_encoder ? model::zoo::AsEncoder(std::move(tensors)) : tensors;
  }
};

// A job starts from one file, so shards are joined, and tensors converted, in the cache.
absl::StatusOr<Path> AsOneFile(const std::vector<Path>& shards, const Conversion& conversion = {}) {
  const auto& [hub, is_encoder, dropped_head] = conversion;
  if (shards.size() == 1 && !hub && !is_encoder && dropped_head.empty()) return shards[0];
  Sha256 name;
  if (hub) name.Add(absl::StrCat(kConversionVersion, " ", hub->arch, " ", hub->library, "\n"));
  if (is_encoder) name.Add("encoder\n");
  name.Add(dropped_head);
  // A folder's files can change.
  for (const Path& file : shards) {
    const absl::StatusOr<Descriptor> opened = OpenForReading(file);
    RETURN_IF_ERROR(AsBadInput(opened.status()));
    const auto [bytes, modified, changed] = opened->Stamp();
    name.Add(absl::StrCat(file.string(), " ", bytes, " ", modified, " ", changed, "\n"));
  }
  Path joined = CacheFolder() / "pretrained" / (name.Finish() + ".safetensors");
  if (Exists(joined)) return joined;
  std::vector<FileBytes> files;
  std::list<std::string> rearranged;
  model::StoredTensors tensors;
  for (const Path& file : shards) {
    ASSIGN_OR_RETURN(files.emplace_back(), FileBytes::Map(file));
    ASSIGN_OR_RETURN(model::StoredTensors part,
                     At(file.string(), model::ParseSafetensors(files.back())));
    tensors.merge(part);
  }
  ASSIGN_OR_RETURN(const model::StoredTensors converted,
                   At(shards[0].string(), conversion.Apply(tensors, rearranged)));
  const auto name_of = &model::StoredTensors::value_type::first;
  if (shards.size() == 1 && std::ranges::equal(tensors, converted, {}, name_of, name_of))
    return shards[0];
  RETURN_IF_ERROR(CreatePrivateFolder(joined.parent_path()));
  RETURN_IF_ERROR(StreamFileAtomically(
      joined,
      std::bind_front(model::WriteSafetensors, model::SourcesOf(converted), model::Metadata())));
  return joined;
}

// Nothing if there is no such file, or it is not of a model of images.
absl::StatusOr<std::optional<model::zoo::HubModel>> HubModelIn(const Path& config) {
  const std::string json = ReadFile(config, model::zoo::kMaxHubConfigBytes).value_or("");
  if (!model::zoo::IsOfImages(json)) return std::nullopt;
  return At(config.string(), model::zoo::ReadHubConfig(json));
}

absl::StatusOr<Conversion> ConversionFor(const v1::ModelSpec& model, const Path& config,
                                         ProgressDisplay& display) {
  Conversion conversion = {.is_encoder = model.has_encoder()};
  const auto hub = HubModelIn(config);
  // The job says what the model is, so its tensors may fit all the same.
  if (!hub.ok()) display.Line(absl::StrCat("warning: ", hub.status().message()));
  conversion.hub = hub.value_or(std::nullopt);
  const std::string& wanted = model.has_encoder() ? model.encoder() : model.arch();
  if (!conversion.hub || conversion.hub->arch == wanted) return conversion;
  if (wanted == "unet")
    return BadInput("holds a ", conversion.hub->arch, ", but the unet has no model.encoder");
  return BadInput("holds a ", conversion.hub->arch, ", but model.",
                  model.has_encoder() ? "encoder" : "arch", " is ", wanted);
}

// A head for multi_label has its classes in an order of its own, and one for regression gives
// numbers that are not standardised. Either would be misread, even if its size fitted.
absl::StatusOr<ResolvedWeights> TextWeightsIn(const data::ModelFolder& found) {
  // LanguageFiles reports its faults, and a run that kept a copy needs only the weights.
  const auto config = model::zoo::ReadConfig(
      ReadFile(found.folder / "config.json", model::zoo::kMaxConfigBytes).value_or(""));
  ResolvedWeights weights = {.lost_head = config.ok() && config->head_learnt_targets};
  const std::string head = weights.lost_head ? model::zoo::HeadOf(config->transformer) : "";
  ASSIGN_OR_RETURN(weights.file, AsOneFile(found.weights, {.dropped_head = head}));
  return weights;
}

absl::Status FillArchitecture(v1::JobSpec& spec) {
  v1::ModelSpec& model = *spec.mutable_model();
  if (!model.has_pretrained() || model.has_arch() || model.has_transformer())
    return absl::OkStatus();
  ProgressDisplay display;
  ASSIGN_OR_RETURN(
      const data::ModelFolder found,
      At("model.pretrained", data::FetchModelFolder(model.pretrained(), std::array{"config.json"},
                                                    false, ShownOn(display))));
  ASSIGN_OR_RETURN(const auto hub,
                   At("model.pretrained", HubModelIn(found.folder / "config.json")));
  if (!hub) return absl::OkStatus();
  if (spec.task() != "segmentation") {
    model.set_arch(hub->arch);
  } else if (model::zoo::Classifier(hub->arch).features) {
    model.set_arch("unet");
    model.set_encoder(hub->arch);
  } else {
    return BadInput("model.pretrained: holds a ", hub->arch,
                    ", but segmentation needs a ResNet, as the encoder of a unet");
  }
  display.Line(absl::StrCat(model.pretrained(), " holds a ", hub->arch));
  return job::Complete(spec);
}

absl::StatusOr<ResolvedWeights> Resolve(v1::JobSpec& spec, bool fills_transforms) {
  ResolvedWeights weights;
  if (!spec.model().has_pretrained()) {
    ASSIGN_OR_RETURN(weights.file, At("model.weights", LocalFile(spec.model().weights())));
    return weights;
  }
  std::string name = spec.model().pretrained();
  if (name == "true") name = model::zoo::Find(spec.model()).repository;
  if (name.empty() && spec.model().arch() == "unet")
    return BadInput("model.pretrained: true needs model.encoder, such as resnet18, in a unet");
  if (name.empty()) {
    return BadInput("model.pretrained: no repository is known for ", spec.model().arch(),
                    "; name one, or convert torchvision's file with ",
                    "`python -m lockstep.convert` and give it as model.weights");
  }
  ProgressDisplay display;
  bool announced = false;
  const auto progress = [&](std::string_view file, int64_t bytes, int64_t total) {
    if (bytes > 0 && !std::exchange(announced, true)) display.Line("downloading " + name);
    return ShownOn(display)(file, bytes, total);
  };
  if (job::IsOnText(spec)) {
    ASSIGN_OR_RETURN(const data::ModelFolder found,
                     At("model.pretrained",
                        data::FetchModelFolder(name, std::array{"config.json"}, true, progress)));
    return At("model.pretrained", TextWeightsIn(found));
  }
  ASSIGN_OR_RETURN(const data::Pretrained found,
                   At("model.pretrained",
                      data::FetchPretrained(name, train::UsualPreprocessing(spec), progress)));
  if (name != spec.model().pretrained()) display.Line("pretrained: true stands for " + name);
  spec.mutable_model()->set_pretrained(found.source);
  if (fills_transforms) {
    if (!found.doubt.empty())
      display.Line("warning: " + found.doubt +
                   ", so the architecture's usual preprocessing takes its place");
    FillPreprocessing(found, spec);
    RETURN_IF_ERROR(job::Complete(spec));
  }
  ASSIGN_OR_RETURN(const Conversion conversion,
                   At("model.pretrained", ConversionFor(spec.model(), found.config, display)));
  ASSIGN_OR_RETURN(weights.file, At("model.pretrained", AsOneFile(found.weights, conversion)));
  if (const auto& hub = conversion.hub) {
    weights.classes = hub->classes;
    weights.model.set_arch(hub->arch);
    if (hub->layer_norm_eps) weights.model.set_layer_norm_eps(*hub->layer_norm_eps);
    if (hub->drop_path_rate) weights.model.set_drop_path_rate(*hub->drop_path_rate);
    for (const std::string& key : hub->ignored)
      display.Line(absl::StrCat("warning: ", key, " in config.json is ignored; ", hub->arch,
                                " trains as in torchvision"));
  }
  return weights;
}

}  // namespace

absl::Status ResolveArchitecture(job::JobFile& file) {
  return file.Locate(FillArchitecture(file.mutable_spec()));
}

absl::StatusOr<ResolvedWeights> ResolveWeights(job::JobFile& file, bool fills_transforms) {
  return file.Locate(Resolve(file.mutable_spec(), fills_transforms));
}

}  // namespace lockstep::cli
