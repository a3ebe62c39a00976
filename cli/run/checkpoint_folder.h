#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/file_bytes.h"
#include "job/retention.h"
#include "lockstep/v1/checkpoint.pb.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// A checkpoint on this machine that has been found whole.
struct SavedState {
  static absl::StatusOr<SavedState> Read(const Path& file);

  Path file;
  v1::Manifest manifest;
};

// The best of the checkpoints that lie beside this one and led to it, unless it is itself the best.
std::optional<SavedState> EarlierBest(const SavedState& saved);

// The `checkpoints` of a run's folder, each named after its steps.
class CheckpointFolder {
 public:
  // It need not exist.
  explicit CheckpointFolder(Path path);

  Path FileOf(int64_t steps) const;
  bool empty() const { return Files().empty(); }
  const job::Checkpoints& kept() const { return kept_; }
  // Of the last of those, which has not been checked for damage.
  const std::optional<v1::Manifest>& latest() const { return latest_; }

  // Skips damaged ones, with a warning.
  absl::StatusOr<std::optional<SavedState>> Newest() const;
  // Moves all with more steps than this into a new folder inside, where nothing looks for them.
  absl::Status SetAsideAfter(int64_t steps, std::string_view why);
  // Takes in the best checkpoint of the run that this one continues, unless it has a better one.
  // That waits for the first regular checkpoint, so that no run resumes from this one by mistake.
  absl::Status CarryOver(const SavedState& best);
  // Downloads the job's new checkpoints, and removes those that its `keep` has no room for. Any
  // that were written under another `keep` stay, and those of another run are set aside.
  absl::Status Follow(const v1::Job& job, const rpc::CoordinatorClient& client);
  // Whether that has set aside what was the best checkpoint.
  bool displaced_best() const { return displaced_best_; }

 private:
  std::map<int64_t, Path> Files() const;
  absl::Status Add(const v1::Job& job, const v1::Checkpoint& checkpoint,
                   const rpc::CoordinatorClient& client);
  absl::Status SetAside(const std::set<int64_t>& steps, std::string_view why);
  absl::Status SetAsideOtherRuns(const v1::Job& job, const v1::Manifest& arrived);
  void Retain(const v1::CheckpointSpec& setting, const v1::Checkpoint& checkpoint);

  Path path_;
  job::Checkpoints kept_;
  // By steps: the checkpoint.keep under which each was written.
  std::map<int64_t, int> settings_;
  std::optional<v1::Manifest> latest_;
  std::set<std::string> downloaded_;
  // The steps of those that were here before the job, and whether they have been compared with it.
  std::set<int64_t> found_;
  bool compared_ = false;
  bool displaced_best_ = false;
  std::optional<std::pair<v1::Checkpoint, FileBytes>> carried_;
};

}  // namespace lockstep::cli
