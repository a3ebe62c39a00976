#include "cli/resume.h"

#include <utility>

#include "base/sha256.h"
#include "cli/start_weights.h"
#include "train/checkpoint.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<SavedState> Find(const Path& given) {
  if (!IsFolder(given)) return SavedState::Read(given);
  const CheckpointFolder folder(Exists(given / "checkpoints") ? given / "checkpoints" : given);
  ASSIGN_OR_RETURN(std::optional<SavedState> newest, folder.Newest());
  if (newest) return *std::move(newest);
  return BadInput(given.string(), " has no whole checkpoint; to go on from bare weights, set ",
                  "model.weights and start_epoch");
}

absl::StatusOr<std::shared_ptr<const model::Imported>> ImportedModelOf(const SavedState& saved,
                                                                       const v1::JobSpec& spec) {
  if (!spec.model().has_onnx()) return nullptr;
  ASSIGN_OR_RETURN(const std::string checkpoint, ReadFile(saved.file, model::kMaxWeightsFileBytes));
  ASSIGN_OR_RETURN(auto own, ImportedModel(spec, checkpoint));
  if (!Exists(spec.model().onnx())) return own;
  ASSIGN_OR_RETURN(const std::string start, ReadStartWeights(spec, ""));
  ASSIGN_OR_RETURN(const auto named, ImportedModel(spec, start));
  if (named->encoded() == own->encoded()) return own;
  return BadInput(
      "model.onnx: is not the checkpoint's model; to take only its weights, give it as "
      "model.weights");
}

absl::Status CheckContinues(const SavedState& saved, const v1::JobSpec& spec) {
  const v1::Manifest& manifest = saved.manifest;
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, spec, {}).status());
  ASSIGN_OR_RETURN(const auto imported, ImportedModelOf(saved, spec));
  absl::StatusOr<data::Splits> splits = data::Open(spec.data(), {});
  // Then the workers check.
  if (absl::IsNotFound(splits.status())) return absl::OkStatus();
  RETURN_IF_ERROR(splits.status());
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(*splits));
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, spec, {{"data", data}}).status());
  ASSIGN_OR_RETURN(const train::Setup setup,
                   train::Setup::Create(spec, *std::move(splits), imported));
  return setup.CheckReaches(manifest.progress().steps());
}

// The same job file can mean another job, if the files that it names have changed.
absl::StatusOr<bool> HasSameInputs(const v1::Manifest& manifest, const v1::JobSpec& spec,
                                   const std::optional<SavedState>& given) {
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(spec.data(), {}));
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(splits));
  if (!train::ProvenanceAfter(manifest, spec, {{"data", data}}).ok()) return false;
  if (given) return manifest.start_weights_sha256() == given->manifest.start_weights_sha256();
  if (!spec.model().has_weights() && !spec.model().has_onnx()) return true;
  ASSIGN_OR_RETURN(const std::string weights, ReadStartWeights(spec, spec.model().weights()));
  return Sha256().Add(weights).Finish() == manifest.start_weights_sha256();
}

int64_t StepsOf(const std::optional<SavedState>& saved) {
  return saved ? saved->manifest.progress().steps() : -1;
}

}  // namespace

absl::StatusOr<SavedState> FindResumePoint(const Path& given, const job::JobFile& file) {
  absl::StatusOr<SavedState> saved = Find(given);
  RETURN_IF_ERROR(At("--resume", AsBadInput(saved.status())));
  RETURN_IF_ERROR(file.Locate(CheckContinues(*saved, file.spec())));
  return saved;
}

absl::StatusOr<std::optional<SavedState>> ChooseStart(const v1::JobSpec& spec,
                                                      std::optional<SavedState> given,
                                                      bool in_place, CheckpointFolder& folder) {
  if (!in_place) {
    ASSIGN_OR_RETURN(std::optional<SavedState> own, folder.Newest());
    if (own) {
      ASSIGN_OR_RETURN(const bool same, HasSameInputs(own->manifest, spec, given));
      if (same && StepsOf(own) > StepsOf(given)) given = std::move(own);
      if (!same) {
        RETURN_IF_ERROR(folder.SetAsideAfter(-1, "the data or the starting weights have changed"));
      }
    }
  }
  RETURN_IF_ERROR(folder.SetAsideAfter(StepsOf(given), "the run goes on from before them"));
  return given;
}

}  // namespace lockstep::cli
