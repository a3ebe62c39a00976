#pragma once

#include <string>

#include "cli/run/recorded_settings.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// Tells whether a launcher's task was given the job that rank 0 was given. A completed job does not
// show all of that, so rank 0 uploads the rest as a few lines of text, which the others look up by
// their hashes.
class GivenJob {
 public:
  // `given` is the job before it was prepared. `weights` is its starting file, which may be absent.
  static absl::StatusOr<GivenJob> Of(const v1::JobSpec& given, const Path& weights,
                                     const std::string& resume, const Earlier& earlier);

  // For rank 0, before it submits the job.
  absl::Status Announce(const rpc::CoordinatorClient& client) const;
  // For the others. FAILED_PRECONDITION, naming the difference, if the jobs are not the same.
  absl::Status Compare(const v1::JobSpec& leaders, const v1::JobSpec& own,
                       const rpc::CoordinatorClient& client) const;

 private:
  // What it gives of the keys that a run's record may fill in.
  std::string settings_;
  // The hashes of model.weights here, and when the resumed run began.
  std::string weights_;
  std::string first_weights_;
  // What --resume says, and what tells its checkpoint from any other.
  std::string resume_;
  std::string checkpoint_;
};

}  // namespace lockstep::cli
