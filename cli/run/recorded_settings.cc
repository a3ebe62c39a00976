#include "cli/run/recorded_settings.h"

#include <array>
#include <string>

#include "job/changes.h"
#include "job/recipe.h"
#include "job/shard_size.h"
#include "job/sharing.h"
#include "model/zoo/zoo.h"
#include "train/setup.h"

namespace lockstep::cli {

void KeepRevision(v1::ModelSpec& model, const Earlier& earlier) {
  if (earlier.manifest() == nullptr) return;
  const v1::ModelSpec& recorded = earlier.manifest()->spec().model();
  std::string name = model.pretrained();
  if (name == "true" && model.has_arch()) name = model::zoo::Find(model).repository;
  if (model.has_pretrained() && recorded.pretrained().starts_with(name + "@"))
    model.set_pretrained(recorded.pretrained());
  if (model.has_tokenizer() && recorded.tokenizer().starts_with(model.tokenizer() + "@"))
    model.set_tokenizer(recorded.tokenizer());
}

void ChoosePrefixSharing(v1::JobSpec& spec, const Earlier& earlier) {
  if (!job::IsCausalLm(spec) || spec.data().has_share_prefixes()) return;
  const v1::Manifest* run = earlier.manifest();
  if (run == nullptr) {
    spec.mutable_data()->set_share_prefixes(true);
  } else if (run->spec().data().has_share_prefixes()) {
    spec.mutable_data()->set_share_prefixes(run->spec().data().share_prefixes());
  }
}

bool KeepRecordedDefaults(job::JobFile& file, const Earlier& earlier) {
  if (earlier.manifest() == nullptr) return false;
  const v1::Manifest& manifest = *earlier.manifest();
  const v1::JobSpec& recorded = manifest.spec();
  v1::JobSpec& spec = file.mutable_spec();
  const bool had_first_defaults = manifest.provenance().defaults_version() == 0;
  const bool had_earlier_default =
      (had_first_defaults && recorded.shard_size() == job::kUsualShardSize) ||
      (manifest.provenance().defaults_version() < 2 && job::AsksForGpu(recorded) &&
       job::AsksForGpu(spec));
  if (!file.Gives("shard_size") && spec.batch_size() == recorded.batch_size() &&
      (earlier.resumed || had_earlier_default)) {
    spec.set_shard_size(recorded.shard_size());
  }
  // A run that records no order has had the tree, however large its model.
  if (!spec.sync().has_order() && job::SumsExactly(spec)) {
    const bool has_had_chain = recorded.sync().order() == "chain";
    if (has_had_chain ? earlier.resumed.has_value()
                      : manifest.progress().state_bytes() >= job::kChainFrom * 4)
      spec.mutable_sync()->set_order(has_had_chain ? "chain" : "tree");
  }
  const bool has_own_preprocessing =
      recorded.model().has_pretrained() ||
      train::UsualPreprocessing(recorded).mean != data::Preprocessing().mean;
  if (!had_first_defaults || !has_own_preprocessing) return false;
  v1::DataSpec& data = *spec.mutable_data();
  if (data.transforms().empty()) {
    *data.mutable_transforms() = recorded.data().transforms();
    if (data.train_transforms().empty())
      *data.mutable_train_transforms() = recorded.data().train_transforms();
    if (data.eval_transforms().empty())
      *data.mutable_eval_transforms() = recorded.data().eval_transforms();
  }
  return true;
}

void InheritSettings(const v1::ModelSpec& from, v1::ModelSpec& model) {
  if (from.arch() != model.arch()) return;
  if (from.has_layer_norm_eps() && !model.has_layer_norm_eps())
    model.set_layer_norm_eps(from.layer_norm_eps());
  if (from.has_drop_path_rate() && !model.has_drop_path_rate())
    model.set_drop_path_rate(from.drop_path_rate());
}

bool MayComeFromRecord(std::string_view path) {
  constexpr auto kKeys = std::to_array<std::string_view>(
      {"model.layer_norm_eps", "model.drop_path_rate", "data.share_prefixes", "model.pretrained",
       "model.tokenizer"});
  return job::IsUnder(path, kKeys);
}

}  // namespace lockstep::cli
