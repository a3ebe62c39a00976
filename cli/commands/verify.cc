#include <algorithm>
#include <map>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/output/describe_profile.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/lineage.h"
#include "cli/run/rerun.h"
#include "cli/run/run_folder.h"
#include "job/changes.h"
#include "job/job_file.h"
#include "job/recipe.h"

namespace lockstep::cli {
namespace {

// What a run's checkpoints say of it.
struct Evidence {
  struct Hash {
    v1::StateHash hash;
    // The link that it follows.
    std::string before;
  };

  // By steps.
  std::map<int64_t, Hash> hashes;
  std::vector<int64_t> checkpoints;
  v1::Manifest latest;
};

absl::StatusOr<Evidence> ReadEvidence(const Path& folder) {
  const CheckpointFolder checkpoints(folder / "checkpoints");
  Evidence evidence;
  for (const v1::Checkpoint& kept : checkpoints.kept()) {
    ASSIGN_OR_RETURN(SavedState saved, SavedState::Read(checkpoints.FileOf(kept.steps())));
    evidence.checkpoints.push_back(kept.steps());
    std::string before;
    for (const v1::StateHash& hash : saved.manifest.state_hashes())
      evidence.hashes[hash.steps()] = {hash, std::exchange(before, hash.link())};
    evidence.latest = std::move(saved.manifest);
  }
  if (!evidence.hashes.empty()) return evidence;
  const std::string& lost = evidence.latest.provenance().guarantee_lost();
  return absl::FailedPreconditionError(
      absl::StrCat(folder.string(), " records no hashes, since ",
                   evidence.checkpoints.empty() ? "it has no checkpoint"
                   : lost.empty()               ? "it is from before lockstep 0.7.0"
                                                : Printable(lost)));
}

absl::Status CheckJobFile(const Path& folder, const v1::Manifest& latest) {
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Load(folder / kJobFile, {}));
  ASSIGN_OR_RETURN(const std::vector<std::string> changes,
                   file.Locate(job::ChangesOnResume(latest.spec(), file.spec(), 0)));
  for (const std::string& change : changes) {
    // A resume that has saved nothing yet may have made the job longer.
    if (change.starts_with("epochs:") || change.starts_with("max_steps:")) continue;
    return BadInput((folder / kJobFile).string(), " is not the job that was run (",
                    change.substr(0, change.rfind(" at step")), ")");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Gives(const std::function<absl::Status(const ByteSink&)>& write,
                           std::string_view expected) {
  bool same = true;
  RETURN_IF_ERROR(write([&](std::string_view bytes) {
    const std::string_view theirs = expected.substr(0, bytes.size());
    same &= theirs == bytes;
    ReleasePages(theirs);
    expected.remove_prefix(theirs.size());
    return absl::OkStatus();
  }));
  return same && expected.empty();
}

// Takes a run's steps again, and compares each state whose hash it has.
class Verifier {
 public:
  Verifier(const VerifyOptions& options, Evidence evidence)
      : options_(options), evidence_(std::move(evidence)) {}

  absl::StatusOr<VerifyReport> Run() {
    const int64_t first = evidence_.hashes.begin()->first;
    const int64_t last = evidence_.hashes.rbegin()->first;
    const int64_t from = options_.from_step.value_or(first);
    if (from < first || from > last) {
      return BadInput("--from-step: the run has hashes from step ", WithCommas(first), " to ",
                      WithCommas(last));
    }
    end_ =
        evidence_.hashes.lower_bound(from + std::min(options_.steps.value_or(last), last - from))
            ->first;
    const auto start = std::ranges::upper_bound(evidence_.checkpoints, std::min(from, end_ - 1));
    RETURN_IF_ERROR(Open(start == evidence_.checkpoints.begin() ? 0 : start[-1]));
    report_.from_step = rerun_->training().steps();
    for (ProgressDisplay display; true;) {
      RETURN_IF_ERROR(Compare());
      const int64_t steps = rerun_->training().steps();
      if (report_.differs_at || steps >= end_) break;
      if (StopRequested()) return absl::CancelledError("stopped");
      display.Status("verifying",
                     static_cast<double>(steps - report_.from_step) /
                         static_cast<double>(end_ - report_.from_step),
                     "");
      if (IsResumedAt(steps)) {
        ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
        RETURN_IF_ERROR(rerun_->training().state().WriteCheckpoint(folder.path() / "state"));
        ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(folder.path() / "state"));
        RETURN_IF_ERROR(Open(steps, bytes));
      }
      RETURN_IF_ERROR(rerun_->training().StepAlone().status());
    }
    RETURN_IF_ERROR(report_.differs_at || end_ < last ? absl::OkStatus() : CompareWeightsFile());
    return report_;
  }

 private:
  absl::Status Open(int64_t steps, const FileBytes& state = {}) {
    rerun_.reset();
    ASSIGN_OR_RETURN(
        rerun_, Rerun::Before(steps + 1,
                              {options_.job.file, options_.job.settings, options_.threads}, state));
    opened_at_ = rerun_->training().steps();
    report_.inexact_because = rerun_->inexact_because();
    report_.device = rerun_->training().state().traits().at("device");
    return absl::OkStatus();
  }

  // Whether the next step may have had other settings.
  bool IsResumedAt(int64_t steps) const {
    const auto is_here = [&](const std::string& change) {
      return StepsAtChange(change, evidence_.latest.spec()) == steps;
    };
    return steps > opened_at_ &&
           (steps == rerun_->setup().batch_schedule.steps() ||
            std::ranges::any_of(evidence_.latest.provenance().changes(), is_here));
  }

  absl::Status Compare() {
    const int64_t steps = rerun_->training().steps();
    const auto recorded = evidence_.hashes.find(steps);
    if (recorded == evidence_.hashes.end()) return absl::OkStatus();
    const auto& [hash, before] = recorded->second;
    ASSIGN_OR_RETURN(const v1::StateHash own,
                     rerun_->training().state().hash_chain().After(before, steps));
    if (own.link() != hash.link()) {
      report_.differs_at = steps;
      report_.tensor = train::FirstDifference(rerun_->setup().program, own, hash).value_or("");
      return absl::OkStatus();
    }
    ++report_.hashes;
    report_.same_until = steps;
    report_.state_hash = own.link();
    return absl::OkStatus();
  }

  absl::Status CompareWeightsFile() {
    const Path file = Path(options_.job.file) / kWeightsFile;
    if (!Exists(file)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const FileBytes theirs, FileBytes::Map(file));
    const train::TrainLoop& training = rerun_->training();
    ASSIGN_OR_RETURN(
        bool same,
        Gives(std::bind_front(&train::TrainState::WriteWeights, &training.state()), theirs));
    if (same) return absl::OkStatus();
    report_.differs_at = end_;
    report_.file = kWeightsFile;
    ASSIGN_OR_RETURN(const model::TensorSources wanted, training.state().FinalTensors());
    model::StoredTensors found = model::ParseSafetensors(theirs).value_or(model::StoredTensors());
    for (const auto& [name, tensor] : wanted) {
      ASSIGN_OR_RETURN(same, Gives(tensor.write, found[name].bytes));
      if (same) continue;
      report_.tensor = name;
      break;
    }
    return absl::OkStatus();
  }

  const VerifyOptions& options_;
  const Evidence evidence_;
  int64_t end_ = 0;
  std::unique_ptr<Rerun> rerun_;
  int64_t opened_at_ = 0;
  VerifyReport report_;
};

// Whatever keeps a run from being verified is a failure, and not a mistake in the command.
absl::Status Unverified(const absl::Status& cause) {
  if (cause.ok() || cause.message().starts_with("--")) return cause;
  return absl::FailedPreconditionError(cause.message());
}

}  // namespace

Result Verify(const VerifyOptions& options) {
  const Path folder = options.job.file;
  if (!RunFolder::IsOne(folder)) return BadInput(folder.string(), " is not a run's folder");
  absl::StatusOr<Evidence> evidence = ReadEvidence(folder);
  RETURN_IF_ERROR(Unverified(evidence.status()));
  RETURN_IF_ERROR(Unverified(CheckJobFile(folder, evidence->latest)));
  const absl::StatusOr<VerifyReport> report = Verifier(options, *std::move(evidence)).Run();
  RETURN_IF_ERROR(Unverified(report.status()));
  Print(options.json ? VerifyJson(*report) : DescribeVerification(*report));
  return report->differs_at ? Exit::kFailed : Exit::kDone;
}

}  // namespace lockstep::cli
