#include "cli/run/rerun.h"

#include <algorithm>
#include <regex>

#include "base/process.h"
#include "cli/output/terminal.h"
#include "cli/run/lineage.h"
#include "cli/run/parse_data.h"
#include "cli/run/run_folder.h"
#include "cli/run/start_weights.h"
#include "cli/run/submission.h"
#include "job/recipe.h"
#include "job/yaml_writer.h"
#include "model/tasks/tasks.h"
#include "worker/build_id.h"
#include "worker/device.h"

namespace lockstep::cli {
namespace {

// What a step is replayed from.
struct Source {
  // Empty for the start of the job.
  Path checkpoint;
  int64_t steps = 0;
  // Of a checkpoint near the step, if the run has any.
  std::optional<v1::Manifest> reference;
  // A later checkpoint shows that the step had the reference's settings. Otherwise it had
  // job.yaml's.
  bool is_settled = false;
  // These undo what was changed between the step and the reference.
  std::vector<std::string> undoing;
};

// The setting that undoes a change, if that says what the key was.
std::optional<std::string> Undoing(const std::string& change) {
  static const std::regex pattern(R"(([^:]+): from ([^ ]+|\[.*\]) to .*)");
  std::smatch parts;
  if (!std::regex_match(change, parts, pattern) || parts[2] == "set") return std::nullopt;
  return absl::StrCat(parts.str(1), "=", parts.str(2));
}

// For a checkpoint that is no earlier than the step.
absl::Status Settle(const v1::Manifest& later, int64_t step, Source& source) {
  source.is_settled = true;
  const auto& changes = later.provenance().changes();
  const auto steps_at = [&](const std::string& it) { return StepsAtChange(it, later.spec()); };
  const auto first =
      std::ranges::find_if(changes, [&](auto& it) { return steps_at(it) > source.steps; });
  const auto unknown = [&](const std::string& change) {
    return BadInput("no checkpoint is left between step ", WithCommas(step),
                    " and a change of the job (", change, ")");
  };
  if (first != changes.end()) {
    if (steps_at(*first) < step) return unknown(*first);
    if (source.reference &&
        first - changes.begin() == source.reference->provenance().changes_size())
      return absl::OkStatus();
  }
  source.reference = later;
  for (auto change = changes.end(); change != first;) {
    if (steps_at(*--change) == 0) continue;
    const std::optional<std::string> setting = Undoing(*change);
    if (!setting) return unknown(*change);
    source.undoing.push_back(*setting);
  }
  return absl::OkStatus();
}

absl::StatusOr<Source> FindSource(const Path& folder, int64_t step, bool has_state) {
  const CheckpointFolder checkpoints(folder / "checkpoints");
  Source source = {.steps = has_state ? step - 1 : 0};
  for (const v1::Checkpoint& kept : checkpoints.kept()) {
    if (has_state && kept.steps() < step) continue;
    const absl::StatusOr<SavedState> saved = SavedState::Read(checkpoints.FileOf(kept.steps()));
    if (!saved.ok()) PrintError(absl::StrCat("warning: ", saved.status().message()));
    if (!saved.ok()) continue;
    if (kept.steps() >= step) {
      RETURN_IF_ERROR(Settle(saved->manifest, step, source));
      break;
    }
    source.reference = saved->manifest;
    source.checkpoint = saved->file;
    source.steps = kept.steps();
  }
  return source;
}

absl::StatusOr<job::JobFile> JobOf(const Rerun::Options& options, const Source& source) {
  const Path file = options.folder / kJobFile;
  if (!source.is_settled) return job::JobFile::Load(file, options.settings);
  // A later resume may have changed the folder's job, and its data may have moved.
  ASSIGN_OR_RETURN(const auto latest, job::JobFile::Load(file, {}));
  v1::JobSpec spec = source.reference->spec();
  if (latest.spec().data().has_path()) spec.mutable_data()->set_path(latest.spec().data().path());
  std::vector<std::string> settings = source.undoing;
  settings.insert(settings.end(), options.settings.begin(), options.settings.end());
  return job::JobFile::Parse(job::ToYaml(spec), file, settings);
}

// A run that found no GPU must not find one now.
std::string DeviceOf(const v1::JobSpec& spec, const Source& source) {
  const bool was_on_cpu =
      source.reference && source.reference->progress().device().starts_with("cpu ");
  return spec.device() == "auto" && was_on_cpu ? "cpu" : spec.device();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rerun>> Rerun::Before(int64_t step, const Options& options,
                                                     const FileBytes& state) {
  if (!RunFolder::IsOne(options.folder))
    return BadInput(options.folder.string(), " is not a run's folder");
  ASSIGN_OR_RETURN(const Source source, FindSource(options.folder, step, !state.empty()));
  ASSIGN_OR_RETURN(job::JobFile file, JobOf(options, source));
  train::Origin origin = {train::Origin::Kind::kOwnCheckpoint};
  const bool from_start = state.empty() && source.checkpoint.empty();
  const v1::Manifest* reference = source.reference ? &*source.reference : nullptr;
  if (job::IsOnText(file.spec())) {
    ASSIGN_OR_RETURN(const auto files,
                     file.Locate(LanguageFiles::Of(file.mutable_spec(), options.folder)));
    ASSIGN_OR_RETURN(data::TokeniseOptions wanted, file.Locate(files.OptionsFor(file.spec())));
    ReadAsResumed(reference, wanted);
    RETURN_IF_ERROR(file.Locate(Tokenise(file, std::move(wanted))));
  }
  RETURN_IF_ERROR(file.Locate(ParseData(file, {.resumed = reference})).status());
  FileBytes start;
  if (from_start || file.spec().model().has_lora()) {
    ASSIGN_OR_RETURN(const ResolvedWeights weights,
                     ResolveWeights(file, /*fills_transforms=*/false));
    ASSIGN_OR_RETURN(start, file.Locate(ReadStartWeights(file.spec(), weights.file)));
  }
  FileBytes bytes = state;
  if (from_start) {
    std::swap(bytes, start);
    origin.kind = job::StartsFromAFile(file.spec()) ? train::Origin::Kind::kWeights
                                                    : train::Origin::Kind::kSeed;
  } else if (state.empty()) {
    ASSIGN_OR_RETURN(bytes, FileBytes::Map(source.checkpoint));
  }
  origin.file = bytes;
  origin.base = start;
  ASSIGN_OR_RETURN(const auto imported, file.Locate(model::ImportedModel(file.spec(), bytes)));

  absl::StatusOr<data::Splits> splits =
      data::Open(file.spec(), {.download = DownloadShowingProgress});
  RETURN_IF_ERROR(file.Locate(AsBadInput(splits.status())));
  ASSIGN_OR_RETURN(train::Setup setup,
                   file.Locate(train::Setup::Create(file.spec(), *std::move(splits), imported)));
  std::unique_ptr<Rerun> rerun(new Rerun());
  rerun->setup_ = std::make_unique<train::Setup>(std::move(setup));
  std::string note;
  ASSIGN_OR_RETURN(rerun->backend_, file.Locate(worker::OpenDevice(
                                        DeviceOf(file.spec(), source),
                                        options.threads.value_or(AvailableCores()), note)));
  ASSIGN_OR_RETURN(rerun->training_, file.Locate(train::TrainLoop::Create(
                                         *rerun->setup_, *rerun->backend_, rerun->silence_, origin,
                                         worker::BuildId())));
  const train::TrainLoop* training = rerun->training_.get();
  v1::Provenance provenance = training->state().provenance();
  if (source.reference) {
    RETURN_IF_ERROR(file.Locate(
        train::CheckSameData(*source.reference, file.spec(), training->state().data())));
    ASSIGN_OR_RETURN(provenance, file.Locate(train::ProvenanceAfter(*source.reference, file.spec(),
                                                                    training->state().traits())));
    if (from_start && source.reference->start_weights_sha256() != train::StartDigest(bytes)) {
      provenance.set_guarantee_lost("the starting weights have changed");
    }
  }
  rerun->inexact_because_ = provenance.guarantee_lost();
  return rerun;
}

}  // namespace lockstep::cli
