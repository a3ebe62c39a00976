#include "cli/resume.h"

#include <utility>

#include "base/sha256.h"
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

absl::Status CheckContinues(const v1::Manifest& manifest, const v1::JobSpec& spec) {
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, spec, {}).status());
  absl::StatusOr<data::Splits> splits = data::Open(spec.data(), {});
  // Then the workers check.
  if (absl::IsNotFound(splits.status())) return absl::OkStatus();
  RETURN_IF_ERROR(splits.status());
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(*splits));
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, spec, {{"data", data}}).status());
  ASSIGN_OR_RETURN(const train::Setup setup, train::Setup::Create(spec, *std::move(splits)));
  return setup.CheckReaches(manifest.progress().steps());
}

// The same job file can mean another job, if the files that it names have changed.
absl::StatusOr<bool> HasSameInputs(const v1::Manifest& manifest, const v1::JobSpec& spec,
                                   const std::optional<SavedState>& given) {
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(spec.data(), {}));
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(splits));
  if (!train::ProvenanceAfter(manifest, spec, {{"data", data}}).ok()) return false;
  if (given) return manifest.start_weights_sha256() == given->manifest.start_weights_sha256();
  if (!spec.model().has_weights()) return true;
  ASSIGN_OR_RETURN(const std::string weights,
                   ReadFile(spec.model().weights(), model::kMaxWeightsFileBytes));
  return Sha256().Add(weights).Finish() == manifest.start_weights_sha256();
}

int64_t StepsOf(const std::optional<SavedState>& saved) {
  return saved ? saved->manifest.progress().steps() : -1;
}

}  // namespace

absl::StatusOr<SavedState> FindResumePoint(const Path& given, const job::JobFile& file) {
  absl::StatusOr<SavedState> saved = Find(given);
  RETURN_IF_ERROR(At("--resume", AsBadInput(saved.status())));
  RETURN_IF_ERROR(file.Locate(CheckContinues(saved->manifest, file.spec())));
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
