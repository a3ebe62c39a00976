#pragma once

#include <utility>

#include "base/file.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// A run's folder: job.yaml, summary.json and model.safetensors. Writing one never destroys a file
// of the user's, or other weights. No other command can claim the folder while this lives.
class RunFolder {
 public:
  // Creates the folder if need be, and makes sure that this job's results can go in it.
  static absl::StatusOr<RunFolder> Claim(const Path& path, const v1::JobSpec& spec);

  // A new folder under ./runs, named after the job and the time.
  static absl::StatusOr<RunFolder> CreateFor(const v1::JobSpec& spec);

  // Writes the job as it stands, with its weights if it has any. The files that describe an earlier
  // run's weights give way only to new weights.
  absl::Status Write(const v1::Job& job, const rpc::CoordinatorClient& client) const;

  const Path& path() const { return path_; }

 private:
  RunFolder(Path path, Descriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  absl::Status Describe(const v1::Job& job) const;
  absl::Status SetAsideOtherWeights(const std::string& sha256) const;

  Path path_;
  Descriptor lock_;
};

}  // namespace lockstep::cli
