#include "rpc/coordinator_client.h"

#include <utility>

#include <absl/strings/cord.h>
#include <absl/strings/match.h>

#include "base/clock.h"
#include "base/s3_url.h"
#include "base/sha256.h"
#include "lockstep/v1/coordinator.grpc.pb.h"
#include "rpc/address.h"
#include "rpc/channel.h"
#include "rpc/direct_transfers.h"
#include "rpc/long_call.h"
#include "rpc/shared_folder.h"

namespace lockstep::rpc {
namespace {

using std::chrono_literals::operator""s;

constexpr auto kCallTimeout = 10s;
constexpr std::string_view kRefusedPayload = "lockstep/connection-refused";

// Passes each message of a stream to `handle`, until that fails.
template <class Response, class Handle>
absl::Status ReadAll(LongCall& call, grpc::ClientReader<Response>& reader, const Handle& handle,
                     absl::Status& handled) {
  for (Response response; handled.ok() && reader.Read(&response);) {
    // A handler may take long, as when it downloads a checkpoint, and has its own deadlines.
    call.Suspend();
    handled = handle(response);
    call.MadeProgress();
  }
  if (!handled.ok()) call.context.TryCancel();
  return call.Outcome(reader.Finish());
}

}  // namespace

bool IsConnectionRefused(const absl::Status& status) {
  return status.GetPayload(kRefusedPayload).has_value();
}

struct CoordinatorClient::Connection {
  absl::Status Explain(const absl::Status& status) const {
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status) &&
        !absl::IsUnimplemented(status)) {
      return status;
    }
    // The coordinator has answered, about its store.
    if (S3Url::IsOne(status.message())) return At("the coordinator's store", status);
    std::string_view cause =
        OwnCredentials() != nullptr
            ? "the connection failed; does it have the same cluster's credentials?"
            : "the connection failed; if it has TLS, set LOCKSTEP_CREDENTIALS";
    if (absl::IsDeadlineExceeded(status)) cause = "it does not answer";
    if (absl::IsUnimplemented(status)) cause = "something else listens there, or an older lockstep";
    // gRPC gives these two causes only as text.
    const bool refused = absl::StrContains(status.message(), "refused");
    if (refused) cause = "nothing listens there";
    if (absl::StrContains(status.message(), "resolving")) cause = "the host is unknown";
    absl::Status explained = absl::UnavailableError(
        absl::StrCat("cannot reach the coordinator at ", address, ": ", cause));
    if (refused) explained.SetPayload(kRefusedPayload, absl::Cord());
    return explained;
  }

  template <class Stub, class Request, class Response>
  absl::StatusOr<Response> Call(Stub& stub,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, Duration timeout = kCallTimeout) const {
    grpc::ClientContext context;
    AttachToken(context, authorization);
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Response response;
    RETURN_IF_ERROR(Explain(FromGrpc((stub.*method)(&context, request, &response))));
    return response;
  }

  template <class Request, class Response>
  absl::StatusOr<v1::Job> About(const std::string& id,
                                grpc::Status (v1::JobService::Stub::*method)(grpc::ClientContext*,
                                                                             const Request&,
                                                                             Response*)) const {
    Request request;
    request.set_id(id);
    ASSIGN_OR_RETURN(const Response response, Call(*jobs, method, request));
    return response.job();
  }

  // Leaves out the first `skipped` bytes.
  absl::Status ReadRelayed(const std::string& sha256, int64_t skipped, const ByteSink& sink) const {
    v1::DownloadArtifactRequest request;
    request.set_sha256(sha256);
    LongCall call(30s, stop, authorization);
    const auto take = [&](const v1::DownloadArtifactResponse& response) {
      std::string_view chunk = response.chunk();
      const int64_t known = std::min(skipped, std::ssize(chunk));
      chunk.remove_prefix(known);
      skipped -= known;
      return chunk.empty() ? absl::OkStatus() : sink(chunk);
    };
    absl::Status taken;
    const absl::Status outcome =
        ReadAll(call, *artifacts->DownloadArtifact(&call.context, request), take, taken);
    return taken.ok() ? Explain(outcome) : taken;
  }

  std::string address;
  std::function<bool()> stop;
  std::shared_ptr<v1::JobService::Stub> jobs;
  std::shared_ptr<v1::ArtifactService::Stub> artifacts;
  std::shared_ptr<v1::NodeService::Stub> nodes;
  std::shared_ptr<v1::AdminService::Stub> admin;
  std::shared_ptr<DirectTransfers> direct;
  std::string authorization = OwnAuthorization();
};

absl::StatusOr<CoordinatorClient> CoordinatorClient::Create(const std::string& address,
                                                            std::function<bool()> stop) {
  ASSIGN_OR_RETURN(const Address parsed, At("--coordinator", Address::Parse(address)));
  const std::shared_ptr<grpc::Channel> channel = NewChannel(parsed.ToString());
  return CoordinatorClient(std::make_shared<Connection>(
      parsed.ToString(), std::move(stop), v1::JobService::NewStub(channel),
      v1::ArtifactService::NewStub(channel), v1::NodeService::NewStub(channel),
      v1::AdminService::NewStub(channel), std::make_shared<DirectTransfers>(channel)));
}

CoordinatorClient CoordinatorClient::WithStop(std::function<bool()> stop) const {
  auto connection = std::make_shared<Connection>(*connection_);
  connection->stop = std::move(stop);
  return CoordinatorClient(std::move(connection));
}

CoordinatorClient CoordinatorClient::WithAuthorization(std::string authorization) const {
  auto connection = std::make_shared<Connection>(*connection_);
  connection->authorization = std::move(authorization);
  return CoordinatorClient(std::move(connection));
}

const std::string& CoordinatorClient::address() const { return connection_->address; }

absl::StatusOr<v1::Job> CoordinatorClient::Submit(const v1::SubmitJobRequest& request) const {
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::SubmitJob, request));
  return response.job();
}

absl::StatusOr<v1::Job> CoordinatorClient::GetJob(const std::string& id) const {
  return connection_->About(id, &v1::JobService::Stub::GetJob);
}

absl::StatusOr<v1::ListJobsResponse> CoordinatorClient::ListJobs(
    const v1::ListJobsRequest& request) const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::ListJobs, request);
}

absl::StatusOr<v1::Job> CoordinatorClient::Cancel(const std::string& id, bool now) const {
  v1::CancelJobRequest request;
  request.set_id(id);
  request.set_now(now);
  ASSIGN_OR_RETURN(const auto response,
                   connection_->Call(*connection_->jobs, &v1::JobService::Stub::CancelJob, request,
                                     2 * kCallTimeout));
  return response.job();
}

absl::StatusOr<v1::Job> CoordinatorClient::Pause(const std::string& id) const {
  return connection_->About(id, &v1::JobService::Stub::PauseJob);
}

absl::StatusOr<v1::Job> CoordinatorClient::Resume(const std::string& id) const {
  return connection_->About(id, &v1::JobService::Stub::ResumeJob);
}

absl::StatusOr<v1::Job> CoordinatorClient::Profile(const std::string& id, int64_t steps) const {
  v1::ProfileJobRequest request;
  request.set_id(id);
  request.set_steps(steps);
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::ProfileJob, request));
  return response.job();
}

absl::StatusOr<v1::Job> CoordinatorClient::SetPriority(const std::string& id, int priority) const {
  v1::SetJobPriorityRequest request;
  request.set_id(id);
  request.set_priority(priority);
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::SetJobPriority, request));
  return response.job();
}

absl::Status CoordinatorClient::Delete(const std::string& id, bool only_artifacts) const {
  v1::DeleteJobRequest request;
  request.set_id(id);
  request.set_only_artifacts(only_artifacts);
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::DeleteJob, request, 60s)
      .status();
}

absl::StatusOr<v1::Job> CoordinatorClient::Resubmit(const v1::ResubmitJobRequest& request) const {
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::ResubmitJob, request));
  return response.job();
}

absl::StatusOr<v1::Job> CoordinatorClient::Annotate(const v1::AnnotateJobRequest& request) const {
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::AnnotateJob, request));
  return response.job();
}

absl::StatusOr<v1::Sweep> CoordinatorClient::CreateSweep(
    const v1::CreateSweepRequest& request) const {
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::CreateSweep, request));
  return response.sweep();
}

absl::StatusOr<v1::Sweep> CoordinatorClient::CancelSweep(
    const v1::CancelSweepRequest& request) const {
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::CancelSweep, request));
  return response.sweep();
}

absl::StatusOr<v1::GetSweepResponse> CoordinatorClient::GetSweep(
    const v1::GetSweepRequest& request) const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::GetSweep, request);
}

absl::StatusOr<v1::ListSweepsResponse> CoordinatorClient::ListSweeps(
    const v1::ListSweepsRequest& request) const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::ListSweeps, request);
}

absl::Status CoordinatorClient::FailTrial(const v1::FailTrialRequest& request) const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::FailTrial, request).status();
}

absl::StatusOr<v1::MarkNodesResponse> CoordinatorClient::MarkNodes(
    const v1::MarkNodesRequest& request) const {
  return connection_->Call(*connection_->admin, &v1::AdminService::Stub::MarkNodes, request);
}

absl::StatusOr<std::string> CoordinatorClient::BackUp() const {
  ASSIGN_OR_RETURN(const auto response,
                   connection_->Call(*connection_->admin, &v1::AdminService::Stub::BackUp,
                                     v1::BackUpRequest(), 1800s));
  return response.sha256();
}

absl::StatusOr<v1::JobDetails> CoordinatorClient::GetDetails(const std::string& id) const {
  v1::GetJobDetailsRequest request;
  request.set_id(id);
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::GetJobDetails, request));
  return response.details();
}

absl::StatusOr<std::vector<v1::JobEvent>> CoordinatorClient::ListEvents(const std::string& id,
                                                                        int64_t after) const {
  v1::ListEventsRequest request;
  request.set_id(id);
  request.set_after_sequence(after);
  ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call(*connection_->jobs, &v1::JobService::Stub::ListEvents, request));
  return std::vector(response.events().begin(), response.events().end());
}

absl::StatusOr<v1::GetCurvesResponse> CoordinatorClient::GetCurves(
    const v1::GetCurvesRequest& request) const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::GetCurves, request);
}

absl::StatusOr<v1::ListNodesResponse> CoordinatorClient::ListNodes() const {
  return connection_->Call(*connection_->jobs, &v1::JobService::Stub::ListNodes,
                           v1::ListNodesRequest());
}

absl::Status CoordinatorClient::Watch(
    const v1::WatchJobRequest& request,
    const std::function<absl::Status(const v1::WatchJobResponse&)>& on_update) const {
  LongCall call(kCallTimeout, connection_->stop, connection_->authorization);
  absl::Status handled;
  const absl::Status outcome =
      ReadAll(call, *connection_->jobs->WatchJob(&call.context, request), on_update, handled);
  return handled.ok() ? connection_->Explain(outcome) : handled;
}

absl::StatusOr<std::string> CoordinatorClient::Upload(const Path& file) const {
  std::optional<std::string> sha256 = LinkAsArtifact(file, connection_->stop);
  if (!sha256)
    sha256 = connection_->direct->Upload(file, {connection_->authorization, connection_->stop});
  if (sha256) return *std::move(sha256);
  return UploadFrom([&](const ByteSink& sink) { return ReadInChunks(file, sink); });
}

absl::StatusOr<std::string> CoordinatorClient::UploadFrom(
    const std::function<absl::Status(const ByteSink&)>& source) const {
  // The coordinator answers only once the file is on its disk, which it syncs as it goes.
  LongCall call(120s, connection_->stop, connection_->authorization);
  v1::UploadArtifactResponse response;
  const auto writer = connection_->artifacts->UploadArtifact(&call.context, &response);
  Sha256 hash;
  v1::UploadArtifactRequest request;
  bool open = true;
  absl::Status read = source([&](std::string_view chunk) {
    hash.Add(chunk);
    request.set_chunk(chunk);
    call.MadeProgress();
    open = writer->Write(request);
    return open ? absl::OkStatus() : absl::AbortedError("the upload has ended");
  });
  request.Clear();
  request.set_sha256(hash.Finish());
  if (read.ok()) writer->Write(request);
  writer->WritesDone();
  const absl::Status stored = connection_->Explain(call.Outcome(writer->Finish()));
  if (!open) read = stored;
  read.Update(stored);
  RETURN_IF_ERROR(read);
  return request.sha256();
}

absl::StatusOr<bool> CoordinatorClient::HasArtifact(const std::string& sha256) const {
  v1::FindArtifactRequest request;
  request.set_sha256(sha256);
  ASSIGN_OR_RETURN(const auto response,
                   connection_->Call(*connection_->artifacts,
                                     &v1::ArtifactService::Stub::FindArtifact, request));
  return response.found();
}

absl::Status CoordinatorClient::Download(const std::string& sha256, const Path& file) const {
  if (LinkToArtifact(sha256, file, connection_->stop)) return absl::OkStatus();
  ASSIGN_OR_RETURN(PendingFile pending, PendingFile::In(RealPath(file).parent_path()));
  RETURN_IF_ERROR(Read(sha256, [&](std::string_view chunk) { return pending.Append(chunk); }));
  return pending.Commit(file);
}

absl::Status CoordinatorClient::Read(
    const std::string& sha256,
    const std::function<absl::Status(std::string_view)>& on_chunk) const {
  Sha256 hash;
  int64_t bytes = 0;
  absl::Status stored;
  const auto store = [&](std::string_view chunk) {
    hash.Add(chunk);
    bytes += std::ssize(chunk);
    return stored = on_chunk(chunk);
  };
  const std::function<bool()>& stop = connection_->stop;
  const bool whole = HasSharedFolder() ? ReadSharedArtifact(sha256, stop, store)
                                       : connection_->direct->Read(
                                             sha256, {connection_->authorization, stop}, store);
  RETURN_IF_ERROR(stored);
  RETURN_IF_ERROR(whole ? absl::OkStatus() : connection_->ReadRelayed(sha256, bytes, store));
  if (hash.Finish() != sha256) {
    return absl::DataLossError(absl::StrCat("the coordinator's copy of ", sha256, " is damaged"));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::HeartbeatResponse> CoordinatorClient::Heartbeat(
    const v1::HeartbeatRequest& request) const {
  LongCall call(5s, connection_->stop, connection_->authorization);
  v1::HeartbeatResponse response;
  RETURN_IF_ERROR(connection_->Explain(
      call.Outcome(connection_->nodes->Heartbeat(&call.context, request, &response))));
  return response;
}

absl::Status CoordinatorClient::Report(const v1::TaskReport& report) const {
  v1::ReportTaskRequest request;
  *request.mutable_report() = report;
  LongCall call(5s, connection_->stop, connection_->authorization);
  v1::ReportTaskResponse response;
  return connection_->Explain(
      call.Outcome(connection_->nodes->ReportTask(&call.context, request, &response)));
}

absl::Status CoordinatorClient::Attend(const std::string& node_id) const {
  v1::AttendRequest request;
  request.set_node_id(node_id);
  // The channel's pings end it if the coordinator vanishes.
  LongCall call(std::chrono::years(100), connection_->stop, connection_->authorization);
  v1::AttendResponse response;
  return call.Outcome(connection_->nodes->Attend(&call.context, request, &response));
}

absl::Status CoordinatorClient::Leave(const std::string& node_id) const {
  v1::LeaveRequest request;
  request.set_node_id(node_id);
  return connection_->Call(*connection_->nodes, &v1::NodeService::Stub::Leave, request, 1s)
      .status();
}

}  // namespace lockstep::rpc
