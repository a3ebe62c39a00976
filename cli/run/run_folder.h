#pragma once

#include "base/file.h"
#include "cli/run/checkpoint_folder.h"
#include "cli/run/language_files.h"

namespace lockstep::cli {

inline constexpr char kJobFile[] = "job.yaml";
inline constexpr char kSummaryFile[] = "summary.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kBestWeightsFile[] = "best.safetensors";
inline constexpr char kInputsFile[] = "inputs.json";
inline constexpr char kTraceFile[] = "trace.json";
inline constexpr char kProfileFile[] = "profile.json";

// Its name has both, as far as a name can.
Path FolderUnderRuns(const std::string& stem, const std::string& ending);
// A new folder under ./runs, named after this and the time.
absl::StatusOr<Path> NewFolderUnderRuns(const std::string& stem);

// A run's folder: those files, checkpoints/, and what a Recorder adds. Writing one never
// destroys a file of the user's, or other weights. No other command can claim the folder while this
// lives.
class RunFolder {
 public:
  // Creates the folder if need be, and makes sure that this job's results can go in it. Only a
  // job that `resumes` the folder's own run may differ from that; another gets ALREADY_EXISTS.
  static absl::StatusOr<RunFolder> Claim(const Path& path, const v1::JobSpec& spec,
                                         bool resumes = false);

  static bool IsOne(const Path& path);

  // On this one's disk, for the files of a private cluster, so that they need no other. Fails
  // unless there is room for `bytes`.
  absl::StatusOr<TemporaryFolder> NewStaging(int64_t bytes) const;

  bool HasResults() const;
  // For a run that changes the job: keeps the folder's weights under another name.
  absl::Status MakeWayFor(const v1::JobSpec& spec) const;

  // They are copied in with the next description of the job.
  void Keep(std::optional<LanguageFiles> files) { language_ = std::move(files); }

  // Writes the job as it stands, with its weights if it has any. The files that describe an earlier
  // run's weights give way only to new weights.
  absl::Status Write(const v1::Job& job, const rpc::CoordinatorClient& client) const;
  // Takes the most accurate weights, and what the model was trained on, out of its checkpoints.
  // Another run's best weights are set aside, and its last if they were trained on something else.
  absl::Status WriteBest(const v1::Job& job) const;

  const Path& path() const { return path_; }
  CheckpointFolder& checkpoints() { return checkpoints_; }

 private:
  RunFolder(Path path, Descriptor lock);

  absl::Status Describe(const v1::Job& job) const;
  absl::Status WriteInputs(const v1::Inputs& inputs, const v1::Job& job) const;
  absl::Status SetAsideWeights(std::string_view why) const;

  Path path_;
  Descriptor lock_;
  CheckpointFolder checkpoints_;
  mutable std::optional<LanguageFiles> language_;
};

}  // namespace lockstep::cli
