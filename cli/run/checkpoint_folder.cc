#include "cli/run/checkpoint_folder.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "cli/output/terminal.h"
#include "cli/run/lineage.h"
#include "rpc/checkpoint_download.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<v1::Manifest> Peek(const Path& path) {
  ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(path));
  return train::PeekManifest(bytes);
}

}  // namespace

absl::StatusOr<SavedState> SavedState::Read(const Path& file) {
  ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(file));
  ASSIGN_OR_RETURN(v1::Manifest manifest, At(file.string(), train::VerifiedManifest(bytes)));
  return SavedState{file, std::move(manifest)};
}

std::optional<SavedState> EarlierBest(const SavedState& saved) {
  const CheckpointFolder folder(RealPath(saved.file).parent_path());
  const int64_t steps = saved.manifest.progress().steps();
  job::Checkpoints candidates = folder.kept();
  erase_if(candidates, [&](const v1::Checkpoint& it) { return it.steps() >= steps; });
  *candidates.Add() = train::ListingOf(saved.manifest);
  for (const v1::Checkpoint* best = job::Best(candidates); best != nullptr && best->steps() < steps;
       best = job::Best(candidates)) {
    const int64_t at = best->steps();
    absl::StatusOr<SavedState> read = SavedState::Read(folder.FileOf(at));
    if (!read.ok()) PrintError(absl::StrCat("warning: ", read.status().message()));
    if (read.ok() && HaveSameInputs(saved.manifest, read->manifest) &&
        IsOnBranchOf(saved.manifest, read->manifest))
      return *std::move(read);
    erase_if(candidates, [&](const v1::Checkpoint& it) { return it.steps() == at; });
  }
  return std::nullopt;
}

CheckpointFolder::CheckpointFolder(Path path) : path_(std::move(path)) {
  for (const auto& [steps, file] : Files()) {
    const absl::StatusOr<v1::Manifest> manifest = Peek(file);
    if (!manifest.ok() || manifest->progress().steps() != steps) continue;
    *kept_.Add() = train::ListingOf(*manifest);
    settings_[steps] = manifest->spec().checkpoint().keep();
    found_.insert(steps);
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

absl::Status CheckpointFolder::SetAside(const std::set<int64_t>& steps, std::string_view why) {
  if (steps.empty()) return absl::OkStatus();
  const Path aside = UnusedPath(path_, "set-aside-", "");
  RETURN_IF_ERROR(CreateFolders(aside));
  for (const int64_t at : steps) {
    RETURN_IF_ERROR(RenameDurably(FileOf(at), aside / FileOf(at).filename()));
    erase_if(kept_, [&](const v1::Checkpoint& checkpoint) { return checkpoint.steps() == at; });
    settings_.erase(at);
    found_.erase(at);
  }
  PrintError(absl::StrCat("moved ", Count(std::ssize(steps), "checkpoint"), " to ", aside.string(),
                          ": ", why));
  return absl::OkStatus();
}

absl::Status CheckpointFolder::SetAsideAfter(int64_t steps, std::string_view why) {
  std::set<int64_t> later;
  for (const auto& [at, file] : Files()) {
    if (at > steps) later.insert(at);
  }
  return SetAside(later, why);
}

absl::Status CheckpointFolder::SetAsideOtherRuns(const v1::Job& job, const v1::Manifest& arrived) {
  const int64_t steps = arrived.progress().steps();
  const absl::StatusOr<v1::Manifest> rival =
      found_.contains(steps) ? Peek(FileOf(steps)) : absl::NotFoundError("");
  const bool clashes =
      rival.ok() && rival->progress().train_loss() != arrived.progress().train_loss();
  if (compared_ && !clashes) return absl::OkStatus();
  std::set<int64_t> others;
  for (const int64_t at : found_) {
    const absl::StatusOr<v1::Manifest> old = Peek(FileOf(at));
    if (!old.ok()) continue;
    // Without hashes, only a loss or a date shows that the job did not write it.
    const bool is_unhashed = (old->state_hashes().empty() || arrived.state_hashes().empty()) &&
                             at > arrived.provenance().resumed_from_step();
    if (!IsOnBranchOf(arrived, *old) ||
        (is_unhashed && (clashes || old->written_at() < job.submitted_at())))
      others.insert(at);
  }
  const v1::Checkpoint* best = job::Best(kept_);
  displaced_best_ |= best != nullptr && others.contains(best->steps());
  RETURN_IF_ERROR(SetAside(others, "they are of another run"));
  compared_ = true;
  return absl::OkStatus();
}

absl::Status CheckpointFolder::CarryOver(const SavedState& best) {
  v1::Checkpoint listing = train::ListingOf(best.manifest);
  listing.set_only_as_best(true);
  const v1::Checkpoint* own = job::Best(kept_);
  if (own != nullptr && own->best_by() == listing.best_by() && own->score() > listing.score())
    return absl::OkStatus();
  // The mapping outlasts the file, which its own run may yet remove.
  ASSIGN_OR_RETURN(FileBytes bytes, FileBytes::Map(best.file));
  carried_.emplace(std::move(listing), std::move(bytes));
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
    displaced_best_ |= job::Best(kept_) != nullptr;
    RETURN_IF_ERROR(SetAsideAfter(-1, "they are of other data or starting weights"));
  }
  RETURN_IF_ERROR(SetAsideOtherRuns(job, manifest));
  RETURN_IF_ERROR(RenameDurably(arrival, FileOf(checkpoint.steps())));
  found_.erase(checkpoint.steps());
  Retain(job.spec().checkpoint(), checkpoint);
  if (!carried_ || checkpoint.only_as_best()) return absl::OkStatus();
  if (const auto& [listing, bytes] = *carried_; !Exists(FileOf(listing.steps()))) {
    RETURN_IF_ERROR(
        StreamFileAtomically(FileOf(listing.steps()), std::bind_front(StreamBytes, bytes.view())));
    Retain(job.spec().checkpoint(), listing);
  }
  carried_.reset();
  return absl::OkStatus();
}

void CheckpointFolder::Retain(const v1::CheckpointSpec& setting, const v1::Checkpoint& checkpoint) {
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
