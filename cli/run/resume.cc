#include "cli/run/resume.h"

#include <utility>

#include "cli/run/lineage.h"
#include "cli/run/start_weights.h"
#include "cli/s3/inputs.h"
#include "job/recipe.h"
#include "train/checkpoint/checkpoint.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<SavedState> Find(const Path& given) {
  if (!IsFolder(given)) return SavedState::Read(given);
  const CheckpointFolder folder(Exists(given / "checkpoints") ? given / "checkpoints" : given);
  ASSIGN_OR_RETURN(std::optional<SavedState> newest, folder.Newest());
  if (newest) return *std::move(newest);
  return BadInput(given.string(), " has no whole checkpoint; to start from bare weights, set ",
                  "model.weights and start_epoch");
}

absl::Status CheckSameModel(const SavedState& saved, const v1::JobSpec& spec,
                            const JobInputs& inputs) {
  if (inputs.converted.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FileBytes checkpoint, FileBytes::Map(saved.file));
  ASSIGN_OR_RETURN(const auto own, model::ImportedModel(spec, checkpoint));
  ASSIGN_OR_RETURN(const auto named, model::ImportedModel(spec, inputs.converted));
  if (named->encoded() == own->encoded()) return absl::OkStatus();
  return BadInput(job::ImportedField(spec),
                  ": is not the checkpoint's model; to take only its weights, give it as "
                  "model.weights");
}

absl::Status CheckSameBase(const v1::Manifest& manifest, const v1::JobSpec& spec,
                           const JobInputs& inputs) {
  if (!spec.model().has_lora()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FileBytes base, ReadStartWeights(spec, inputs.weights));
  return train::CheckSameBase(manifest, base);
}

absl::Status Check(const SavedState& saved, const v1::JobSpec& spec, const JobInputs& inputs) {
  const v1::Manifest& manifest = saved.manifest;
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, spec, {}).status());
  RETURN_IF_ERROR(CheckSameModel(saved, spec, inputs));
  RETURN_IF_ERROR(CheckSameBase(manifest, spec, inputs));
  // Then the workers check.
  if (!inputs.fingerprint || !inputs.batch_schedule) return absl::OkStatus();
  RETURN_IF_ERROR(train::CheckSameData(manifest, spec, *inputs.fingerprint));
  return train::CheckReaches(spec, *inputs.batch_schedule, manifest.progress().steps());
}

absl::StatusOr<data::Fingerprint> FingerprintOf(const v1::JobSpec& spec, const JobInputs& inputs) {
  if (inputs.fingerprint) return *inputs.fingerprint;
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(spec, {}));
  return data::Fingerprint::Of(splits);
}

int64_t StepsOf(const std::optional<SavedState>& saved) {
  return saved ? saved->manifest.progress().steps() : -1;
}

// Two branches can have the same settings, and differ in the step from which they had them.
absl::Status CheckSameBranch(const SavedState& own, const SavedState& given,
                             const v1::JobSpec& spec) {
  v1::Manifest wanted = given.manifest;
  ASSIGN_OR_RETURN(*wanted.mutable_provenance(), train::ProvenanceAfter(given.manifest, spec, {}));
  const int64_t steps = wanted.progress().steps();
  // Without the guarantee, a run that took the same steps itself came to other weights.
  const bool went_past = own.manifest.state_hashes().empty() &&
                         own.manifest.provenance().resumed_from_step() < steps &&
                         own.manifest.progress().steps() > steps;
  if (!went_past && IsOnBranchOf(wanted, own.manifest)) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat(
      "--out: ", own.file.string(), " is of a different job, which did not continue from ",
      given.file.string(), "; choose another folder, or give this one to --resume"));
}

}  // namespace

absl::StatusOr<std::optional<SavedState>> FindResumePoint(const Path& given) {
  if (given.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const Path local,
                   At("--resume", LocalRunFolder(given, RunPart::kResultsAndCheckpoints)));
  absl::StatusOr<SavedState> saved = Find(local);
  RETURN_IF_ERROR(At("--resume", AsBadInput(saved.status())));
  return *std::move(saved);
}

absl::Status CheckContinues(const SavedState& saved, const job::JobFile& file,
                            const JobInputs& inputs) {
  return file.Locate(Check(saved, file.spec(), inputs));
}

absl::StatusOr<bool> HasSameInputs(const v1::Manifest& manifest, const v1::JobSpec& spec,
                                   const JobInputs& inputs,
                                   const std::optional<SavedState>& given) {
  ASSIGN_OR_RETURN(const data::Fingerprint data, FingerprintOf(spec, inputs));
  if (!train::CheckSameData(manifest, spec, data).ok() ||
      !train::ProvenanceAfter(manifest, spec, {}).ok())
    return false;
  if (given) return manifest.start_weights_sha256() == given->manifest.start_weights_sha256();
  if (!job::StartsFromAFile(spec)) return true;
  ASSIGN_OR_RETURN(const FileBytes weights, ReadStartWeights(spec, inputs.weights));
  return train::StartDigest(weights) == manifest.start_weights_sha256();
}

absl::StatusOr<std::optional<SavedState>> ChooseStart(const v1::JobSpec& spec,
                                                      const JobInputs& inputs,
                                                      std::optional<SavedState> given,
                                                      bool in_place, CheckpointFolder& folder) {
  if (!in_place) {
    const std::optional<SavedState> best = given ? EarlierBest(*given) : std::nullopt;
    ASSIGN_OR_RETURN(std::optional<SavedState> own, folder.Newest());
    if (own) {
      ASSIGN_OR_RETURN(const bool same, HasSameInputs(own->manifest, spec, inputs, given));
      RETURN_IF_ERROR(same && given ? CheckSameBranch(*own, *given, spec) : absl::OkStatus());
      if (same && StepsOf(own) > StepsOf(given)) given = std::move(own);
      // The module may have this run's weights, which a new start would throw away.
      if (!same && spec.model().has_program())
        return absl::AlreadyExistsError("--out: holds a run on other data; choose another folder");
      if (!same) {
        RETURN_IF_ERROR(folder.SetAsideAfter(-1, "the data or the starting weights have changed"));
      }
    }
    RETURN_IF_ERROR(best ? folder.CarryOver(*best) : absl::OkStatus());
  }
  RETURN_IF_ERROR(folder.SetAsideAfter(StepsOf(given), "the run resumes from before them"));
  return given;
}

}  // namespace lockstep::cli
