#include <algorithm>
#include <cmath>
#include <optional>

#include <absl/strings/numbers.h>

#include "base/process.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "cli/commands/commands.h"
#include "cli/output/describe_profile.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/run_folder.h"
#include "cli/run/start_weights.h"
#include "cli/run/submission.h"
#include "data/image/contact_sheet.h"
#include "job/recipe.h"
#include "job/schema.h"
#include "job/yaml_writer.h"
#include "ops/optim/norm.h"
#include "train/loop.h"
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
  std::optional<v1::Manifest> witness;
  // A later checkpoint shows that the step had the witness's settings. Otherwise it had job.yaml's.
  bool is_settled = false;
};

// The steps that the run had when a resume made this change, or 0 if it alters no earlier step.
int64_t StepsAt(const std::string& change, const v1::JobSpec& spec) {
  const bool spans_the_job =
      spec.schedule().kind() == "cosine" || spec.schedule().kind() == "one_cycle";
  const bool harmless =
      change.starts_with("max_steps:") || (change.starts_with("epochs:") && !spans_the_job);
  int64_t steps = 0;
  return !harmless && absl::SimpleAtoi(change.substr(change.rfind(' ') + 1), &steps) ? steps : 0;
}

absl::StatusOr<Source> FindSource(const Path& folder, int64_t step) {
  const CheckpointFolder checkpoints(folder / "checkpoints");
  Source source;
  for (const v1::Checkpoint& kept : checkpoints.kept()) {
    const absl::StatusOr<SavedState> saved = SavedState::Read(checkpoints.FileOf(kept.steps()));
    if (!saved.ok()) PrintError(absl::StrCat("warning: ", saved.status().message()));
    if (!saved.ok()) continue;
    if (kept.steps() < step) {
      source.witness = saved->manifest;
      source.checkpoint = saved->file;
      source.steps = kept.steps();
      continue;
    }
    const auto& changes = saved->manifest.provenance().changes();
    const auto first_later = std::ranges::find_if(changes, [&](const std::string& change) {
      return StepsAt(change, saved->manifest.spec()) > source.steps;
    });
    if (first_later == changes.end()) {
      source.witness = saved->manifest;
    } else if (!source.witness || StepsAt(*first_later, saved->manifest.spec()) < step ||
               first_later - changes.begin() != source.witness->provenance().changes_size()) {
      return BadInput("--step: no checkpoint is left between it and a change of the job (",
                      *first_later, ")");
    }
    source.is_settled = true;
    break;
  }
  return source;
}

absl::StatusOr<job::JobFile> JobOf(const ReplayOptions& options, const Source& source) {
  const Path file = Path(options.job.file) / kJobFile;
  if (!source.is_settled) return job::JobFile::Load(file, options.job.settings);
  // A later resume may have changed the folder's job, and its data may have moved.
  ASSIGN_OR_RETURN(const auto latest, job::JobFile::Load(file, {}));
  v1::JobSpec spec = source.witness->spec();
  if (latest.spec().data().has_path()) spec.mutable_data()->set_path(latest.spec().data().path());
  return job::JobFile::Parse(job::ToYaml(spec), file, options.job.settings);
}

void AddOutputs(const train::Inspection& found, ReplayReport& report) {
  for (const auto& [layer, name, backward, shape, values] : found.outputs) {
    report.outputs.push_back({layer, name, backward, shape, values.mean(), values.deviation(),
                              values.lowest, values.highest,
                              static_cast<double>(values.zeros) / static_cast<double>(values.count),
                              values.not_finite});
  }
  report.samples = found.sample_names;
  if (found.fault) {
    report.first_not_finite = absl::StrCat(train::Describe(found.outputs[found.fault->output]),
                                           ", in shard ", found.fault->shard);
  }
}

void AddTensors(const model::Program& model, std::vector<float> before,
                const std::vector<float>& after, ReplayReport& report) {
  std::ranges::transform(after, before, before.begin(), std::minus());
  for (const model::StateTensor& tensor : model.tensors()) {
    const auto norm = [&](std::span<const float> row) {
      return std::sqrt(ops::SquaredNorm(row.subspan(tensor.offset, ops::Elements(tensor.shape))));
    };
    report.tensors.push_back({tensor.name, norm(after), norm(before)});
  }
}

absl::StatusOr<ReplayReport> Rerun(const train::Setup& setup, train::TrainLoop& training,
                                   int64_t step, const Path& picture) {
  ReplayReport report = {.step = step, .from_step = training.steps(), .picture = picture};
  for (ProgressDisplay display; training.steps() < step - 1;) {
    if (StopRequested()) return absl::CancelledError("stopped");
    display.Status("replaying",
                   static_cast<double>(training.steps() - report.from_step) /
                       static_cast<double>(step - report.from_step),
                   "");
    RETURN_IF_ERROR(training.StepAlone().status());
  }
  ASSIGN_OR_RETURN(const train::Inspection found, training.InspectNextStep());
  AddOutputs(found, report);
  if (found.images.empty()) {
    report.picture.clear();
  } else {
    const ops::Shape& shape = setup.program.schema()[job::kImagesField].shape;
    ASSIGN_OR_RETURN(const std::string png,
                     data::ContactSheet(found.images, {shape[0], shape[1], shape[2]}));
    RETURN_IF_ERROR(At("--out", WriteFileAtomically(picture, png)));
  }

  ASSIGN_OR_RETURN(train::Checkpoint before, training.Snapshot());
  ASSIGN_OR_RETURN(const train::StepMetrics metrics, training.StepAlone());
  ASSIGN_OR_RETURN(const train::Checkpoint after, training.Snapshot());
  report.loss = metrics.loss();
  AddTensors(setup.program, std::move(before.weights.state), after.weights.state, report);
  if (const absl::StatusOr<std::string> weights = training.ExportWeights(); weights.ok()) {
    report.weights_sha256 = Sha256().Add(*weights).Finish();
  }
  return report;
}

}  // namespace

Result Replay(const ReplayOptions& options) {
  const Path folder = options.job.file;
  if (!RunFolder::IsOne(folder)) return BadInput(folder.string(), " is not a run's folder");
  ASSIGN_OR_RETURN(const Source source, FindSource(folder, options.step));
  ASSIGN_OR_RETURN(job::JobFile file, JobOf(options, source));
  train::Origin origin = {train::Origin::Kind::kOwnCheckpoint};
  Path start = source.checkpoint;
  if (start.empty()) {
    ASSIGN_OR_RETURN(start, ResolveWeights(file, /*fills_transforms=*/false));
    origin.kind = job::StartsFromAFile(file.spec()) ? train::Origin::Kind::kWeights
                                                    : train::Origin::Kind::kSeed;
  }
  ASSIGN_OR_RETURN(const std::string bytes, source.checkpoint.empty()
                                                ? file.Locate(ReadStartWeights(file.spec(), start))
                                                : ReadFile(start, model::kMaxWeightsFileBytes));
  origin.file = bytes;
  ASSIGN_OR_RETURN(const auto imported, file.Locate(model::ImportedModel(file.spec(), bytes)));

  absl::StatusOr<data::Splits> splits =
      data::Open(file.spec().data(), {.download = DownloadShowingProgress});
  RETURN_IF_ERROR(file.Locate(AsBadInput(splits.status())));
  ASSIGN_OR_RETURN(const auto setup,
                   file.Locate(train::Setup::Create(file.spec(), *std::move(splits), imported)));
  if (options.step <= setup.batch_schedule.first_step() ||
      options.step > setup.batch_schedule.steps()) {
    return BadInput("--step: the job's steps are from ",
                    WithCommas(setup.batch_schedule.first_step() + 1), " to ",
                    WithCommas(setup.batch_schedule.steps()));
  }
  std::string note;
  ASSIGN_OR_RETURN(const auto backend,
                   file.Locate(worker::OpenDevice(
                       file.spec().device(), options.threads.value_or(AvailableCores()), note)));
  train::SilentObserver silence;
  ASSIGN_OR_RETURN(const auto training, file.Locate(train::TrainLoop::Create(
                                            setup, *backend, silence, origin, worker::BuildId())));
  v1::Provenance provenance = training->provenance();
  if (source.witness) {
    RETURN_IF_ERROR(
        file.Locate(train::CheckSameData(*source.witness, file.spec(), training->data())));
    ASSIGN_OR_RETURN(provenance, file.Locate(train::ProvenanceAfter(*source.witness, file.spec(),
                                                                    training->traits())));
    if (source.checkpoint.empty() && source.witness->start_weights_sha256() !=
                                         (bytes.empty() ? "" : Sha256().Add(bytes).Finish())) {
      provenance.set_guarantee_lost("the starting weights have changed");
    }
  }
  if (!provenance.guarantee_lost().empty()) {
    PrintError("warning: the step may not be as it was, since " + provenance.guarantee_lost());
  }
  const Path picture = options.out.empty() ? folder / absl::StrCat("step-", options.step, ".png")
                                           : Path(options.out);
  ASSIGN_OR_RETURN(ReplayReport report, Rerun(setup, *training, options.step, picture));
  report.exact = provenance.guarantee_lost().empty();
  Print(options.json ? ReplayJson(report) : DescribeReplay(report));
  return Exit::kDone;
}

}  // namespace lockstep::cli
