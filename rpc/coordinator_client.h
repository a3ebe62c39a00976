#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::rpc {

// Whether a call of CoordinatorClient failed because no process has the coordinator's port open.
bool IsConnectionRefused(const absl::Status& status);

// The coordinator's RPCs, with deadlines. UNAVAILABLE means that it could not be reached, and the
// message says so in a user's words. Thread-safe.
class CoordinatorClient {
 public:
  // Connects on first use. Streams end early, with CANCELLED, once `stop` returns true.
  static absl::StatusOr<CoordinatorClient> Create(const std::string& address,
                                                  std::function<bool()> stop);

  // The same connection, with another reason to stop.
  CoordinatorClient WithStop(std::function<bool()> stop) const;

  // The same connection, on behalf of whoever sent this header.
  CoordinatorClient WithAuthorization(std::string authorization) const;

  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request) const;
  absl::StatusOr<v1::Job> GetJob(const std::string& id) const;
  absl::StatusOr<v1::ListJobsResponse> ListJobs(const v1::ListJobsRequest& request) const;
  absl::StatusOr<v1::Job> Cancel(const std::string& id, bool now = false) const;
  absl::StatusOr<v1::Job> Pause(const std::string& id) const;
  absl::StatusOr<v1::Job> Resume(const std::string& id) const;
  absl::StatusOr<v1::Job> Profile(const std::string& id, int64_t steps) const;
  absl::StatusOr<v1::Job> SetPriority(const std::string& id, int priority) const;
  absl::Status Delete(const std::string& id, bool only_artifacts) const;
  absl::StatusOr<v1::Job> Resubmit(const v1::ResubmitJobRequest& request) const;
  absl::StatusOr<v1::Job> Annotate(const v1::AnnotateJobRequest& request) const;
  absl::StatusOr<v1::Sweep> CreateSweep(const v1::CreateSweepRequest& request) const;
  absl::StatusOr<v1::Sweep> CancelSweep(const v1::CancelSweepRequest& request) const;
  absl::StatusOr<v1::GetSweepResponse> GetSweep(const v1::GetSweepRequest& request) const;
  absl::StatusOr<v1::ListSweepsResponse> ListSweeps(const v1::ListSweepsRequest& request) const;
  absl::Status FailTrial(const v1::FailTrialRequest& request) const;
  absl::StatusOr<v1::MarkNodesResponse> MarkNodes(const v1::MarkNodesRequest& request) const;
  // Returns the artifact.
  absl::StatusOr<std::string> BackUp() const;
  absl::StatusOr<v1::JobDetails> GetDetails(const std::string& id) const;
  absl::StatusOr<std::vector<v1::JobEvent>> ListEvents(const std::string& id, int64_t after) const;
  absl::StatusOr<v1::GetCurvesResponse> GetCurves(const v1::GetCurvesRequest& request) const;
  absl::StatusOr<v1::ListNodesResponse> ListNodes() const;
  // Until the job has ended, or `on_update` fails.
  absl::Status Watch(
      const v1::WatchJobRequest& request,
      const std::function<absl::Status(const v1::WatchJobResponse&)>& on_update) const;

  // Returns the file's SHA-256, which is its name as an artifact.
  absl::StatusOr<std::string> Upload(const Path& file) const;
  // The same for what `source` passes to its argument, in pieces of at most kChunkBytes.
  absl::StatusOr<std::string> UploadFrom(
      const std::function<absl::Status(const ByteSink&)>& source) const;
  absl::StatusOr<bool> HasArtifact(const std::string& sha256) const;
  // Passes an artifact on piece by piece, and then fails if it was not whole.
  absl::Status Read(const std::string& sha256,
                    const std::function<absl::Status(std::string_view)>& on_chunk) const;
  // The file appears only if it arrived whole.
  absl::Status Download(const std::string& sha256, const Path& file) const;

  // These three end early too.
  absl::StatusOr<v1::HeartbeatResponse> Heartbeat(const v1::HeartbeatRequest& request) const;
  absl::Status Report(const v1::TaskReport& report) const;
  // Returns only when the connection is lost.
  absl::Status Attend(const std::string& node_id) const;

  absl::Status Leave(const std::string& node_id) const;

  const std::string& address() const;

 private:
  struct Connection;

  explicit CoordinatorClient(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const Connection> connection_;
};

}  // namespace lockstep::rpc
