#include "cli/run/pretrained.h"

#include <array>
#include <list>

#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "data/fetch/hub.h"
#include "data/formats/idx.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "model/safetensors.h"
#include "model/weights.h"
#include "model/zoo/zoo.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

int64_t ChannelsOf(const v1::DataSpec& spec) {
  if (const std::optional<data::DatasetInfo> info = data::InfoOf(spec)) return info->shape.channels;
  const absl::StatusOr<std::optional<data::IdxFiles>> idx = data::FindIdxFiles(spec.path());
  return idx.ok() && *idx ? 1 : 3;
}

// A job starts from one file, so shards are joined in the cache.
absl::StatusOr<Path> AsOneFile(const std::vector<Path>& shards) {
  if (shards.size() == 1) return shards[0];
  // A folder's files can change.
  Sha256 name;
  for (const Path& file : shards) {
    const absl::StatusOr<Descriptor> opened = OpenForReading(file);
    RETURN_IF_ERROR(AsBadInput(opened.status()));
    const auto [bytes, modified, changed] = opened->Stamp();
    name.Add(absl::StrCat(file.string(), " ", bytes, " ", modified, " ", changed, "\n"));
  }
  Path joined = CacheFolder() / "pretrained" / (name.Finish() + ".safetensors");
  if (Exists(joined)) return joined;
  std::list<std::string> files;
  model::StoredTensors tensors;
  for (const Path& file : shards) {
    ASSIGN_OR_RETURN(files.emplace_back(), ReadFile(file, model::kMaxWeightsFileBytes));
    ASSIGN_OR_RETURN(model::StoredTensors part,
                     At(file.string(), model::ParseSafetensors(files.back())));
    tensors.merge(part);
  }
  RETURN_IF_ERROR(CreatePrivateFolder(joined.parent_path()));
  RETURN_IF_ERROR(WriteFileAtomically(joined, model::SerializeSafetensors(tensors)));
  return joined;
}

absl::StatusOr<Path> Resolve(v1::JobSpec& spec, bool fills_transforms) {
  if (!spec.model().has_pretrained()) return spec.model().weights();
  std::string name = spec.model().pretrained();
  if (name == "true") name = model::zoo::Find(spec.model()).repository;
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
    return At("model.pretrained", AsOneFile(found.weights));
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
    data::FillForWeights(found.preprocessing, ChannelsOf(spec.data()), *spec.mutable_data());
    RETURN_IF_ERROR(job::Complete(spec));
  }
  return At("model.pretrained", AsOneFile(found.weights));
}

}  // namespace

data::Progress ShownOn(ProgressDisplay& display) {
  return [&display](std::string_view file, int64_t bytes, int64_t total) {
    if (total > 0) {
      display.Status(file, static_cast<double>(bytes) / static_cast<double>(total),
                     absl::StrCat(FormatBytes(bytes), " of ", FormatBytes(total)));
    }
    return !StopRequested();
  };
}

absl::StatusOr<Path> ResolveWeights(job::JobFile& file, bool fills_transforms) {
  return file.Locate(Resolve(file.mutable_spec(), fills_transforms));
}

}  // namespace lockstep::cli
