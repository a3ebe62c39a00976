#include "data/fetch/hub.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "base/json_limits.h"
#include "base/text.h"
#include "data/fetch/hub_repository.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

constexpr char kWeights[] = "model.safetensors";
constexpr char kConfig[] = "config.json";
constexpr char kProcessorConfig[] = "preprocessor_config.json";
constexpr char kIndex[] = "model.safetensors.index.json";

// Hands the file's contents to `use`, which may throw.
absl::Status ReadJson(const Path& file, const std::function<void(const Json&)>& use) try {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 16 << 20));
  RETURN_IF_ERROR(At(file.string(), CheckJsonLimits(text)));
  use(Json::parse(text));
  return absl::OkStatus();
} catch (const std::exception& error) {
  return BadInput(file.string(), ": cannot be understood: ", Printable(error.what()));
}

absl::StatusOr<std::set<std::string>> ShardsIn(const Path& file) {
  std::set<std::string> names;
  RETURN_IF_ERROR(ReadJson(file, [&](const Json& index) {
    for (const Json& name : index.at("weight_map")) names.insert(name.get<std::string>());
  }));
  if (names.empty()) return absl::NotFoundError("its index names no file");
  return names;
}

absl::StatusOr<std::vector<Path>> WeightsInFolder(const Path& folder) {
  if (Exists(folder / kWeights)) return std::vector{folder / kWeights};
  if (!Exists(folder / kIndex))
    return BadInput(folder.string(), ": has no ", kWeights,
                    "; for random weights, use model.config or model.arch");
  ASSIGN_OR_RETURN(const std::set<std::string> names, ShardsIn(folder / kIndex));
  std::vector<Path> files;
  for (const std::string& name : names) {
    if (!StaysInside(name))
      return BadInput((folder / kIndex).string(), ": names the file ", Quoted(name));
    files.push_back(folder / name);
  }
  return files;
}

absl::Status Explained(const std::string& name, const absl::Status& status) {
  if (status.ok() || absl::IsCancelled(status) || IsBadInput(status)) return status;
  const bool refused = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
  return BadInput(
      "cannot get ", name, " (", status.message(), "); ",
      refused ? "check its name, that it has a model.safetensors, and HF_TOKEN if it is private"
              : "check HF_ENDPOINT and HTTPS_PROXY, or give a file as model.weights");
}

absl::StatusOr<std::vector<Path>> FetchWeights(HubRepository& repository,
                                               const Progress& progress) {
  const bool is_sharded = Exists(repository.Cached(kIndex)) && !Exists(repository.Cached(kWeights));
  const absl::Status whole =
      is_sharded ? absl::NotFoundError("") : repository.Fetch(kWeights, progress);
  if (whole.ok()) return std::vector{repository.Cached(kWeights)};
  RETURN_IF_ERROR(absl::IsNotFound(whole) ? repository.Fetch(kIndex, progress) : whole);
  ASSIGN_OR_RETURN(const std::set<std::string> names, ShardsIn(repository.Cached(kIndex)));
  std::vector<Path> files;
  for (const std::string& name : names) {
    RETURN_IF_ERROR(repository.Fetch(name, progress));
    files.push_back(repository.Cached(name));
  }
  return files;
}

template <class T>
bool Take(const Json& from, const char* key, T& value) {
  const bool has = from.is_object() && from.contains(key) && !from[key].is_null();
  if (has) value = from[key].get<T>();
  return has;
}

// Older ones have the keys at the top. Returns whether it gives the normalisation.
bool ReadTimmConfig(const Json& config, Pretrained& found) {
  Preprocessing& wanted = found.preprocessing;
  const Json& given = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  if (std::vector<int> shape; Take(given, "input_size", shape)) wanted.size = shape.at(1);
  Take(given, "crop_pct", wanted.crop_share);
  if (std::string name; Take(given, "interpolation", name))
    wanted.interpolation = name == "bicubic" ? "bicubic" : "bilinear";
  if (std::string mode; Take(given, "crop_mode", mode)) found.squashes = mode == "squash";
  Take(given, "std", wanted.deviation);
  return Take(given, "mean", wanted.mean);
}

// A number, or an object with one. 0 if there is none.
int SideIn(const Json& config, const char* key) {
  const Json size = config.value(key, Json());
  return size.is_number()   ? size.get<int>()
         : size.is_object() ? size.value("shortest_edge", size.value("height", 0))
                            : 0;
}

// What transformers' processor for the model does unless its own file says otherwise.
void ReadTransformersConfig(const Json& config, Pretrained& found) {
  Preprocessing& wanted = found.preprocessing;
  std::string family;
  if (!Take(config, "model_type", family)) return;
  if (const int side = SideIn(config, "image_size"); side > 0) wanted.size = side;
  found.squashes = family == "vit" || family == "swin";
  if (found.squashes) wanted.crop_share = 1;
  if (family == "vit") wanted.mean = wanted.deviation = {0.5, 0.5, 0.5};
}

void ReadProcessorConfig(const Json& config, Pretrained& found) {
  Preprocessing& wanted = found.preprocessing;
  const int resized = SideIn(config, "size");
  const int cropped = config.value("do_center_crop", true) ? SideIn(config, "crop_size") : 0;
  if (resized > 0) {
    wanted.size = cropped > 0 ? cropped : resized;
    wanted.crop_share = static_cast<double>(wanted.size) / resized;
  }
  const Json size = config.value("size", Json());
  if (size.is_object()) found.squashes = size.contains("height");
  const bool is_convnext =
      config.value("image_processor_type", config.value("feature_extractor_type", ""))
          .starts_with("ConvNext");
  if (is_convnext) wanted.crop_share = Preprocessing().crop_share;
  Take(config, "crop_pct", wanted.crop_share);
  // That processor crops only for small models.
  if (is_convnext && resized >= 384) {
    found.squashes = true;
    wanted.crop_share = 1;
  }
  // Pillow's number for it.
  if (int filter = 0; Take(config, "resample", filter))
    wanted.interpolation = filter == 3 ? "bicubic" : "bilinear";
  for (const auto& [key, values, neutral] :
       {std::tuple{"image_mean", &wanted.mean, 0.}, {"image_std", &wanted.deviation, 1.}}) {
    const Json given =
        config.value("do_normalize", true) ? config.value(key, Json(*values)) : Json(neutral);
    *values =
        given.is_number() ? std::vector(3, given.get<double>()) : given.get<std::vector<double>>();
    // Our pixels come divided by 255.
    const double factor =
        config.value("do_rescale", true) ? 255 * config.value("rescale_factor", 1. / 255) : 255;
    for (double& value : *values) value /= std::abs(factor - 1) < 1e-6 ? 1 : factor;
  }
}

// Gives a file of the model's, or NOT_FOUND.
using Finder = std::function<absl::StatusOr<Path>(const std::string& file)>;

absl::Status ReadPreprocessing(const Finder& find, Pretrained& found) {
  const auto read = [&](const std::string& name, const std::function<void(const Json&)>& use) {
    const absl::StatusOr<Path> file = find(name);
    if (file.ok() && name == kConfig) found.config = *file;
    if (file.ok()) return ReadJson(*file, use);
    // timm caches nothing but the weights.
    if (absl::IsUnavailable(file.status()) && found.doubt.empty())
      found.doubt = absl::StrCat("cannot get its ", name, " (", file.status().message(), ")");
    return absl::IsUnavailable(file.status()) || absl::IsNotFound(file.status()) ? absl::OkStatus()
                                                                                 : file.status();
  };
  bool known = false;
  RETURN_IF_ERROR(read(kConfig, [&](const Json& config) {
    known = ReadTimmConfig(config, found);
    if (!known) ReadTransformersConfig(config, found);
  }));
  if (!known) {
    RETURN_IF_ERROR(read(kProcessorConfig, [&](const Json& config) {
      ReadProcessorConfig(config, found);
      known = true;
    }));
  }
  if (known) {
    found.doubt.clear();
  } else if (found.doubt.empty()) {
    found.doubt = absl::StrCat(found.source, " has no ", kProcessorConfig);
  }
  found.preprocessing.crop_share = std::clamp(found.preprocessing.crop_share, 0.1, 10.0);
  found.preprocessing.size = std::clamp(found.preprocessing.size, 1, 16384);
  return absl::OkStatus();
}

}  // namespace

bool IsInHubCache(const std::string& name) {
  const absl::StatusOr<HubRepository> repository = HubRepository::Named(name);
  return repository.ok() &&
         (Exists(repository->Cached(kWeights)) || Exists(repository->Cached(kIndex)));
}

absl::StatusOr<Pretrained> FetchPretrained(const std::string& name, const Preprocessing& usual,
                                           const Progress& progress) {
  if (Path(name).is_absolute() && IsFolder(name)) {
    ASSIGN_OR_RETURN(std::vector<Path> weights, WeightsInFolder(name));
    Pretrained found = {name, std::move(weights), usual};
    const auto find = [&](const std::string& file) -> absl::StatusOr<Path> {
      if (!Exists(Path(name) / file)) return absl::NotFoundError(file);
      return Path(name) / file;
    };
    RETURN_IF_ERROR(ReadPreprocessing(find, found));
    return found;
  }
  ASSIGN_OR_RETURN(HubRepository repository, HubRepository::Named(name));
  absl::StatusOr<std::vector<Path>> weights = FetchWeights(repository, progress);
  Pretrained found = {repository.source(), weights.value_or(std::vector<Path>()), usual};
  const auto find = [&](const std::string& file) -> absl::StatusOr<Path> {
    RETURN_IF_ERROR(repository.Fetch(file, progress));
    return repository.Cached(file);
  };
  RETURN_IF_ERROR(
      Explained(name, weights.ok() ? ReadPreprocessing(find, found) : weights.status()));
  return found;
}

absl::StatusOr<ModelFolder> FetchModelFolder(const std::string& name,
                                             std::span<const char* const> files, bool wants_weights,
                                             const Progress& progress) {
  absl::StatusOr<std::vector<Path>> weights = std::vector<Path>();
  if (Path(name).is_absolute()) {
    if (!IsFolder(name)) return BadInput(name, ": is not a folder");
    if (wants_weights) weights = WeightsInFolder(name);
    RETURN_IF_ERROR(AsBadInput(weights.status()));
    return ModelFolder{name, name, *std::move(weights)};
  }
  absl::StatusOr<HubRepository> repository = HubRepository::Named(name);
  if (!repository.ok())
    return BadInput(Quoted(name),
                    " is neither a folder nor a repository, such as distilbert/distilgpt2");
  absl::Status absent;
  for (const char* file : files) {
    const absl::Status status = repository->Fetch(file, progress);
    // Without the network, what the cache has must do.
    if (absl::IsNotFound(status) || (absl::IsUnavailable(status) && IsOffline())) {
      absent.Update(status);
    } else {
      RETURN_IF_ERROR(Explained(name, status));
    }
  }
  if (!Exists(repository->Cached(""))) return Explained(name, absent);
  if (wants_weights) weights = FetchWeights(*repository, progress);
  RETURN_IF_ERROR(Explained(name, weights.status()));
  return ModelFolder{repository->source(), repository->Cached(""), *std::move(weights)};
}

}  // namespace lockstep::data
