#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "history/local_runs.h"
#include "rpc/coordinator_client.h"
#include "telemetry/tensorboard.h"

namespace lockstep::cli {

// Copies a job's history from its coordinator as it grows: its curves and its trace into a run's
// folder, and all of it into this machine's record if the job is a local run.
class Recorder {
 public:
  // `entry` may be null, and must otherwise outlive this.
  Recorder(const rpc::CoordinatorClient& client, const std::string& id, Path folder,
           history::LocalRun* entry);

  // About once a second at most, and sooner after an evaluation.
  void UpdateIfDue(const v1::Job& job);
  // What cannot be written gets one warning, and is tried again by the next call.
  void Update(const v1::Job& job);

 private:
  absl::Status FollowRollbacks(const v1::Job& job);
  absl::Status CopyCurves(const v1::Job& job);
  absl::Status CopyTrace(const v1::Job& job);
  absl::Status CopyToEntry(const v1::Job& job);

  const rpc::CoordinatorClient client_;
  const std::unique_ptr<history::Runs> source_;
  const Path folder_;
  history::LocalRun* const entry_;

  std::optional<telemetry::EventFile> event_file_;
  history::CurveReader for_folder_;
  history::CurveReader for_entry_;
  std::string copied_trace_;
  int rollbacks_ = 0;
  int64_t copied_events_ = 0;
  Instant last_update_;
  v1::Job last_seen_;
  bool warned_ = false;
};

}  // namespace lockstep::cli
