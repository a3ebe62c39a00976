#include "cli/run/run_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <google/protobuf/json/json.h>

#include "base/sha256.h"
#include "base/text.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "job/changes.h"
#include "job/job_file.h"
#include "job/message_json.h"
#include "job/recipe.h"
#include "job/yaml_writer.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

constexpr char kCheckpoints[] = "checkpoints";

// Beside the folder where that is the same disk, so that the weights outlive a folder that is moved
// in mid-run. The inode ties the name to the lock that the run holds.
Path StagingStem(const Path& folder) {
  const Path real = RealPath(folder);
  struct stat own = {};
  struct stat parent = {};
  const bool beside = stat(real.c_str(), &own) == 0 &&
                      stat(real.parent_path().c_str(), &parent) == 0 &&
                      own.st_dev == parent.st_dev && parent.st_uid == own.st_uid &&
                      access(real.parent_path().c_str(), W_OK) == 0;
  return (beside ? real.parent_path() : real) / absl::StrCat(".lockstep-staging-", own.st_ino, "-");
}

bool SummaryMentions(const Path& folder, std::string_view text) {
  return ReadFile(folder / kSummaryFile, 1 << 20).value_or("").find(text) != std::string::npos;
}

// Its summary may lag behind it, if a run was killed.
bool HasWeights(const Path& folder, const std::string& sha256) {
  Sha256 hash;
  return !sha256.empty() && ReadInChunks(folder / kWeightsFile, hash.Sink()).ok() &&
         hash.Finish() == sha256;
}

bool HasResults(const Path& folder) {
  return Exists(folder / kWeightsFile) || !CheckpointFolder(folder / kCheckpoints).empty();
}

// Without how the training file was written, which means nothing to the weights.
std::string EncodingIn(const std::string& inputs_json) {
  v1::Inputs inputs;
  if (!google::protobuf::json::JsonStringToMessage(inputs_json, &inputs).ok()) return inputs_json;
  inputs.clear_text_column();
  inputs.clear_unscaled();
  for (auto* columns : {inputs.mutable_features(), inputs.mutable_targets()}) {
    for (v1::Column& column : *columns) {
      column.clear_decimal();
      column.clear_day_first();
    }
  }
  return job::MessageJson(inputs);
}

// How the job differs from the folder's, or "".
std::string HowDifferent(const Path& folder, const v1::JobSpec& spec) {
  const absl::StatusOr<job::JobFile> earlier = job::JobFile::Load(folder / kJobFile, {});
  if (!earlier.ok()) return "its job.yaml cannot be read";
  for (const char* name : {kWeightsFile, kBestWeightsFile}) {
    if (spec.model().weights() == RealPath(folder / name)) return "this one starts from them";
  }
  const std::vector<job::Difference> differences = job::DifferencesInResult(earlier->spec(), spec);
  if (differences.empty()) return "";
  const auto& [path, was, is] = differences[0];
  return absl::StrCat(path, " was ", was, ", and is now ", is);
}

absl::Status CheckFree(const Path& path, const v1::JobSpec& spec, bool resumes) {
  RETURN_IF_ERROR(AsBadInput(PendingFile::In(path).status()));
  for (const char* name : {kJobFile, kSummaryFile, kWeightsFile, kBestWeightsFile, kInputsFile,
                           kTraceFile, kProfileFile, kLanguageFolder}) {
    if (name == std::string_view(kLanguageFolder) && !job::IsOnText(spec)) continue;
    if (RunFolder::IsOne(path) || !Exists(path / name)) continue;
    return BadInput(path.string(), " is not a run's folder, and its ", name,
                    " would be overwritten");
  }
  const std::string difference = resumes || !HasResults(path) ? "" : HowDifferent(path, spec);
  if (difference.empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(path.string(), " holds the weights of a different job (", difference,
                   "); choose another folder, or continue from them with --resume"));
}

}  // namespace

RunFolder::RunFolder(Path path, Descriptor lock)
    : path_(std::move(path)), lock_(std::move(lock)), checkpoints_(path_ / kCheckpoints) {}

bool RunFolder::IsOne(const Path& path) {
  return Exists(path / kJobFile) && SummaryMentions(path, "\"weights_sha256\"");
}

bool RunFolder::HasResults() const { return cli::HasResults(path_); }

absl::StatusOr<RunFolder> RunFolder::Claim(const Path& path, const v1::JobSpec& spec,
                                           bool resumes) {
  RETURN_IF_ERROR(At("--out", AsBadInput(CreateFolders(path))));
  absl::StatusOr<Descriptor> lock = LockFile(path);
  if (absl::IsUnavailable(lock.status()))
    return BadInput("--out: another run is writing to ", path.string());
  RETURN_IF_ERROR(At("--out", AsBadInput(lock.status())));
  RETURN_IF_ERROR(At("--out", CheckFree(path, spec, resumes)));
  // What a loss of power has left.
  const Path stem = StagingStem(path);
  for (const Path& entry : Entries(stem.parent_path())) {
    if (std::error_code ignored; entry.native().starts_with(stem.native()))
      std::filesystem::remove_all(entry, ignored);
  }
  return RunFolder(path, *std::move(lock));
}

absl::StatusOr<TemporaryFolder> RunFolder::NewStaging(int64_t bytes) const {
  if (const int64_t free = FreeBytes(path_); free < bytes) {
    return BadInput("--out: the run needs at least ", FormatBytes(bytes),
                    " for its weights and checkpoints, but ", path_.string(), " has ",
                    FormatBytes(free), " free");
  }
  return TemporaryFolder::Create(StagingStem(path_));
}

Path FolderUnderRuns(const std::string& stem, const std::string& ending) {
  std::string name = stem.substr(0, 60) + "-" + ending;
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  return Path("runs") / name;
}

absl::StatusOr<Path> NewFolderUnderRuns(const std::string& stem) {
  const Path first =
      FolderUnderRuns(stem, absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
  RETURN_IF_ERROR(AsBadInput(CreateFolders("runs")));
  // Creating it is the test, so two runs that start together cannot share one.
  std::error_code error;
  Path path = first;
  for (int copy = 2; !std::filesystem::create_directory(path, error) && !error; ++copy) {
    path = absl::StrCat(first.string(), "-", copy);
  }
  return path;
}

absl::Status RunFolder::Describe(const v1::Job& job) const {
  RETURN_IF_ERROR(WriteFileAtomically(path_ / kSummaryFile, SummaryJson(job) + "\n"));
  const std::string yaml = job::ToYaml(job.spec());
  if (ReadFile(path_ / kJobFile, 1 << 20).value_or("") != yaml) {
    RETURN_IF_ERROR(WriteFileAtomically(path_ / kJobFile, yaml));
  }
  const std::optional<LanguageFiles> files = std::exchange(language_, {});
  return files ? files->CopyTo(path_ / kLanguageFolder) : absl::OkStatus();
}

absl::Status RunFolder::SetAsideWeights(std::string_view why) const {
  if (!Exists(path_ / kWeightsFile)) return absl::OkStatus();
  const Path aside = UnusedPath(path_, "model.earlier-", ".safetensors");
  RETURN_IF_ERROR(RenameDurably(path_ / kWeightsFile, aside));
  PrintError(absl::StrCat(why, ", which are now ", aside.string()));
  return absl::OkStatus();
}

absl::Status RunFolder::MakeWayFor(const v1::JobSpec& spec) const {
  if (HowDifferent(path_, spec).empty()) return absl::OkStatus();
  return SetAsideWeights("this run will replace the folder's weights");
}

absl::Status RunFolder::WriteInputs(const v1::Inputs& inputs, const v1::Job& job) const {
  const std::string text = job::MessageJson(inputs);
  if (EncodingIn(ReadFile(path_ / kInputsFile, 64 << 20).value_or(text)) != EncodingIn(text)) {
    RemoveFile(path_ / kBestWeightsFile);
    if (!HasWeights(path_, job.weights_sha256())) {
      RETURN_IF_ERROR(SetAsideWeights("the classes or inputs differ from the earlier weights'"));
    }
  }
  return WriteFileAtomically(path_ / kInputsFile, text);
}

absl::Status RunFolder::WriteBest(const v1::Job& job) const {
  const v1::Checkpoint* best = job::Best(checkpoints_.kept());
  if (checkpoints_.displaced_best() && Exists(path_ / kBestWeightsFile)) {
    const Path aside = UnusedPath(path_, "best.earlier-", ".safetensors");
    RETURN_IF_ERROR(RenameDurably(path_ / kBestWeightsFile, aside));
    PrintError("the earlier run's best weights are now " + aside.string());
  }
  if (checkpoints_.kept().empty()) return absl::OkStatus();
  const Path file =
      checkpoints_.FileOf((best != nullptr ? *best : *checkpoints_.kept().rbegin()).steps());
  ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(file));
  ASSIGN_OR_RETURN(const v1::Manifest manifest, At(file.string(), train::PeekManifest(bytes)));
  if (manifest.has_inputs()) {
    RETURN_IF_ERROR(WriteInputs(manifest.inputs(), job));
  }
  if (best == nullptr) return absl::OkStatus();
  const absl::Status status = StreamFileAtomically(
      path_ / kBestWeightsFile, std::bind_front(train::WriteWeightsIn, bytes.view()));
  return IsBadInput(status) ? At(file.string(), status) : status;
}

absl::Status RunFolder::Write(const v1::Job& job, const rpc::CoordinatorClient& client) const {
  RETURN_IF_ERROR(CreateFolders(path_));
  if (job.weights_sha256().empty()) {
    return Exists(path_ / kWeightsFile) ? absl::OkStatus() : Describe(job);
  }
  // The same job gives other weights on other data, from other starting weights or on another
  // device.
  if (!HasWeights(path_, job.weights_sha256())) {
    RETURN_IF_ERROR(SetAsideWeights("the weights differ from the folder's earlier ones"));
  }
  // Whenever this is cut short, the folder is a run's, and its summary claims no missing weights.
  if (!Exists(path_ / kWeightsFile)) {
    v1::Job unfinished = job;
    unfinished.set_state(v1::JOB_STATE_RUNNING);
    unfinished.clear_weights_sha256();
    RETURN_IF_ERROR(Describe(unfinished));
  }
  RETURN_IF_ERROR(client.Download(job.weights_sha256(), path_ / kWeightsFile));
  return Describe(job);
}

}  // namespace lockstep::cli
