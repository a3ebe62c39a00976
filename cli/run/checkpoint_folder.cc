#include "cli/run/checkpoint_folder.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "cli/output/terminal.h"
#include "rpc/checkpoint_download.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<v1::Manifest> Peek(const Path& path) {
  ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(path));
  return train::PeekManifest(bytes);
}

bool HaveSameInputs(const v1::Manifest& one, const v1::Manifest& other) {
  const std::array fingerprints = {train::StoredFingerprint(one), train::StoredFingerprint(other)};
  // Two kinds cannot be compared. A run that went from one to the other has checked its data.
  const bool upgraded =
      std::ranges::count_if(fingerprints, data::Fingerprint::IsSampled) == 1 &&
      one.provenance().defaults_version() == other.provenance().defaults_version();
  return one.start_weights_sha256() == other.start_weights_sha256() &&
         (upgraded || fingerprints[0] == fingerprints[1]);
}

}  // namespace

absl::StatusOr<SavedState> SavedState::Read(const Path& file) {
  ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(file));
  ASSIGN_OR_RETURN(v1::Manifest manifest, At(file.string(), train::VerifiedManifest(bytes)));
  return SavedState{file, std::move(manifest)};
}

CheckpointFolder::CheckpointFolder(Path path) : path_(std::move(path)) {
  for (const auto& [steps, file] : Files()) {
    const absl::StatusOr<v1::Manifest> manifest = Peek(file);
    if (!manifest.ok() || manifest->progress().steps() != steps) continue;
    *kept_.Add() = train::ListingOf(*manifest);
    settings_[steps] = manifest->spec().checkpoint().keep();
    latest_ = *manifest;
  }
}

Path CheckpointFolder::FileOf(int64_t steps) const {
  return path_ / absl::StrFormat("step-%08d.safetensors", steps);
}

std::map<int64_t, Path> CheckpointFolder::Files() const {
  std::map<int64_t, Path> files;
  for (const Path& file : Entries(path_)) {
    const std::string stem = file.stem();
    int64_t steps = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(stem, "step-"), &steps) && file == FileOf(steps)) {
      files[steps] = file;
    }
  }
  return files;
}

absl::StatusOr<std::optional<SavedState>> CheckpointFolder::Newest() const {
  const std::map<int64_t, Path> files = Files();
  for (const auto& [steps, file] : std::views::reverse(files)) {
    absl::StatusOr<SavedState> saved = SavedState::Read(file);
    if (saved.ok()) return *std::move(saved);
    if (!absl::IsDataLoss(saved.status())) return AsBadInput(saved.status());
    PrintError(absl::StrCat("warning: ", saved.status().message(), "; going further back"));
  }
  return std::nullopt;
}

absl::Status CheckpointFolder::SetAsideAfter(int64_t steps, std::string_view why) {
  std::map<int64_t, Path> files = Files();
  files.erase(files.begin(), files.upper_bound(steps));
  if (files.empty()) return absl::OkStatus();
  const Path aside = UnusedPath(path_, "set-aside-", "");
  RETURN_IF_ERROR(CreateFolders(aside));
  for (const auto& [later, file] : files) {
    RETURN_IF_ERROR(RenameDurably(file, aside / file.filename()));
  }
  erase_if(kept_, [&](const v1::Checkpoint& checkpoint) { return checkpoint.steps() > steps; });
  settings_.erase(settings_.upper_bound(steps), settings_.end());
  PrintError(absl::StrCat("moved ", Count(std::ssize(files), "checkpoint"), " to ", aside.string(),
                          ": ", why));
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Add(const v1::Job& job, const v1::Checkpoint& checkpoint,
                                   const rpc::CoordinatorClient& client) {
  RETURN_IF_ERROR(CreateFolders(path_));
  // The run's folder is ours alone.
  PendingFile::SweepFolder(path_);
  const Path arrival = path_ / ".arriving";
  RETURN_IF_ERROR(rpc::DownloadCheckpoint(client, checkpoint, arrival));
  ASSIGN_OR_RETURN(const v1::Manifest manifest, Peek(arrival));
  if (!HaveSameInputs(std::exchange(latest_, manifest).value_or(manifest), manifest)) {
    RETURN_IF_ERROR(SetAsideAfter(-1, "they are of other data or starting weights"));
  }
  RETURN_IF_ERROR(RenameDurably(arrival, FileOf(checkpoint.steps())));
  const v1::CheckpointSpec& setting = job.spec().checkpoint();
  settings_.try_emplace(checkpoint.steps(), setting.keep());
  job::Checkpoints own;
  job::Checkpoints others;
  for (const v1::Checkpoint& kept : kept_) {
    const bool is_own = settings_[kept.steps()] == setting.keep();
    if (is_own || kept.steps() != checkpoint.steps()) *(is_own ? own : others).Add() = kept;
  }
  std::vector<v1::Checkpoint> dropped;
  if (settings_[checkpoint.steps()] == setting.keep()) {
    dropped = job::Retain(setting, checkpoint, own);
  } else {
    *others.Add() = checkpoint;
  }
  kept_ = std::move(own);
  kept_.MergeFrom(others);
  std::sort(kept_.begin(), kept_.end(),
            [](const auto& a, const auto& b) { return a.steps() < b.steps(); });
  for (const v1::Checkpoint& old : dropped) {
    if (std::ranges::count(kept_, old.steps(), &v1::Checkpoint::steps) == 0)
      RemoveFile(FileOf(old.steps()));
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Follow(const v1::Job& job, const rpc::CoordinatorClient& client) {
  const std::set<std::string> before = std::exchange(downloaded_, {});
  absl::Status status;
  for (const v1::Checkpoint& checkpoint : std::views::reverse(job.checkpoints())) {
    const absl::Status added =
        before.contains(checkpoint.sha256()) ? absl::OkStatus() : Add(job, checkpoint, client);
    if (added.ok()) downloaded_.insert(checkpoint.sha256());
    // A running job may have replaced it by now.
    if (absl::IsNotFound(added) && job.state() == v1::JOB_STATE_RUNNING) continue;
    status.Update(At(absl::StrCat("cannot save step ", checkpoint.steps()), added));
  }
  return status;
}

}  // namespace lockstep::cli
