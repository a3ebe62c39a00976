#include "coordinator/services.h"

#include <utility>

#include "base/text.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "job/state.h"
#include "lockstep/v1/coordinator.grpc.pb.h"
#include "rpc/channel.h"
#include "train/setup.h"

namespace lockstep::coordinator {
namespace {

using Context = grpc::ServerContext;

constexpr std::chrono::seconds kLongestWait(1);

// Every handler goes through this, so none can forget the token.
template <class Body>
grpc::Status Handle(const Context* context, const Body& body) {
  const absl::Status allowed = rpc::CheckToken(*context);
  return rpc::ToGrpc(allowed.ok() ? body() : allowed);
}

template <class T>
absl::Status Put(absl::StatusOr<T> result, T* out) {
  ASSIGN_OR_RETURN(*out, std::move(result));
  return absl::OkStatus();
}

absl::Status HungUp() { return absl::CancelledError("the client has gone"); }

class JobService final : public v1::JobService::Service {
 public:
  JobService(Cluster& cluster, const ArtifactStore& artifacts, history::JobStore archive)
      : cluster_(cluster), artifacts_(artifacts), archive_(std::move(archive)) {}

  grpc::Status SubmitJob(Context* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Handle(context, [&]() -> absl::Status {
      v1::SubmitJobRequest checked = *request;
      RETURN_IF_ERROR(Check(checked));
      return Put(cluster_.Submit(checked), response->mutable_job());
    });
  }

  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Handle(context,
                  [&] { return Put(cluster_.Get(request->id()), response->mutable_job()); });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Handle(context, [&] { return Put(cluster_.List(*request), response); });
  }

  grpc::Status WatchJob(Context* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return Handle(context, [&]() -> absl::Status {
      v1::WatchJobRequest position = *request;
      v1::WatchJobResponse update;
      do {
        ASSIGN_OR_RETURN(update, cluster_.Await(position, update.job(), kLongestWait));
        if (!writer->Write(update)) return HungUp();
        for (const v1::JobEvent& event : update.events())
          position.set_after_sequence(event.sequence());
      } while (!job::HasEnded(update.job().state()) || !update.events().empty());
      return absl::OkStatus();
    });
  }

  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return Handle(context,
                  [&] { return Put(cluster_.Cancel(request->id()), response->mutable_job()); });
  }

  grpc::Status PauseJob(Context* context, const v1::PauseJobRequest* request,
                        v1::PauseJobResponse* response) override {
    return Handle(context,
                  [&] { return Put(cluster_.Pause(request->id()), response->mutable_job()); });
  }

  grpc::Status ResumeJob(Context* context, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return Handle(context,
                  [&] { return Put(cluster_.Resume(request->id()), response->mutable_job()); });
  }

  grpc::Status ProfileJob(Context* context, const v1::ProfileJobRequest* request,
                          v1::ProfileJobResponse* response) override {
    return Handle(context, [&] {
      return Put(cluster_.Profile(request->id(), request->steps()), response->mutable_job());
    });
  }

  grpc::Status GetJobDetails(Context* context, const v1::GetJobDetailsRequest* request,
                             v1::GetJobDetailsResponse* response) override {
    return Consult(context, request->id(), [&](int64_t id) {
      return Put(archive_.Details(id), response->mutable_details());
    });
  }

  grpc::Status ListEvents(Context* context, const v1::ListEventsRequest* request,
                          v1::ListEventsResponse* response) override {
    return Consult(context, request->id(), [&](int64_t id) -> absl::Status {
      ASSIGN_OR_RETURN(const auto events, archive_.Events(id, request->after_sequence()));
      response->mutable_events()->Assign(events.begin(), events.end());
      return absl::OkStatus();
    });
  }

  grpc::Status GetCurves(Context* context, const v1::GetCurvesRequest* request,
                         v1::GetCurvesResponse* response) override {
    return Consult(context, request->id(),
                   [&](int64_t) { return Put(archive_.Curves(*request), response); });
  }

  grpc::Status ListNodes(Context* context, const v1::ListNodesRequest* /*request*/,
                         v1::ListNodesResponse* response) override {
    return Handle(context, [&] {
      *response = cluster_.Nodes();
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Consult(const Context* context, const std::string& id,
                       const std::function<absl::Status(int64_t)>& body) {
    return Handle(context, [&]() -> absl::Status {
      const std::scoped_lock lock(archive_mutex_);
      RETURN_IF_ERROR(archive_.Find(id).status());
      return body(history::NumberOf(id));
    });
  }

  absl::Status Check(v1::SubmitJobRequest& request) const {
    constexpr size_t kMaxBytes = 256 << 10;
    if (request.ByteSizeLong() > kMaxBytes) {
      return BadInput("the job is over the limit of ", FormatBytes(kMaxBytes));
    }
    RETURN_IF_ERROR(job::Complete(*request.mutable_spec()));
    RETURN_IF_ERROR(train::CheckWithoutData(request.spec()).status());
    if (!request.resume_sha256().empty() && !artifacts_.Contains(request.resume_sha256())) {
      return absl::FailedPreconditionError("resume_sha256: upload the checkpoint first");
    }
    if (!job::StartsFromAFile(request.spec()) || !request.resume_sha256().empty()) {
      request.clear_start_weights_sha256();
    } else if (!artifacts_.Contains(request.start_weights_sha256())) {
      return absl::FailedPreconditionError(
          absl::StrCat(request.spec().model().has_weights() ? "model.weights" : "model.pretrained",
                       ": upload the file first, and give its hash as start_weights_sha256"));
    }
    return absl::OkStatus();
  }

  Cluster& cluster_;
  const ArtifactStore& artifacts_;
  std::mutex archive_mutex_;
  history::JobStore archive_;
};

class ArtifactService final : public v1::ArtifactService::Service {
 public:
  explicit ArtifactService(ArtifactStore& artifacts) : artifacts_(artifacts) {}

  grpc::Status UploadArtifact(Context* context,
                              grpc::ServerReader<v1::UploadArtifactRequest>* reader,
                              v1::UploadArtifactResponse* /*response*/) override {
    return Handle(context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto file, artifacts_.NewWriter());
      v1::UploadArtifactRequest request;
      while (request.sha256().empty() && reader->Read(&request)) {
        RETURN_IF_ERROR(file->Append(request.chunk()));
      }
      return file->Commit(request.sha256());
    });
  }

  grpc::Status DownloadArtifact(Context* context, const v1::DownloadArtifactRequest* request,
                                grpc::ServerWriter<v1::DownloadArtifactResponse>* writer) override {
    return Handle(context, [&] {
      return artifacts_.Read(request->sha256(), [&](std::string chunk) {
        v1::DownloadArtifactResponse response;
        response.set_chunk(std::move(chunk));
        return writer->Write(response) ? absl::OkStatus() : HungUp();
      });
    });
  }

 private:
  ArtifactStore& artifacts_;
};

// An Attend call, which takes no thread while it lasts.
class Attendance : public grpc::ServerUnaryReactor {
 public:
  Attendance(Cluster& cluster, std::string node_id)
      : cluster_(cluster), node_id_(std::move(node_id)) {}

  void OnCancel() override {
    cluster_.HangUp(node_id_);
    Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

 private:
  Cluster& cluster_;
  const std::string node_id_;
};

class NodeService final
    : public v1::NodeService::WithCallbackMethod_Attend<v1::NodeService::Service> {
 public:
  explicit NodeService(Cluster& cluster) : cluster_(cluster) {}

  grpc::Status Heartbeat(Context* context, const v1::HeartbeatRequest* request,
                         v1::HeartbeatResponse* response) override {
    return Handle(context,
                  [&] { return Put(cluster_.Heartbeat(*request, kLongestWait), response); });
  }

  grpc::ServerUnaryReactor* Attend(grpc::CallbackServerContext* context,
                                   const v1::AttendRequest* request,
                                   v1::AttendResponse* /*response*/) override {
    const absl::Status allowed = rpc::CheckToken(*context);
    if (allowed.ok()) return new Attendance(cluster_, request->node_id());
    grpc::ServerUnaryReactor* refusal = context->DefaultReactor();
    refusal->Finish(rpc::ToGrpc(allowed));
    return refusal;
  }

  grpc::Status ReportTask(Context* context, const v1::ReportTaskRequest* request,
                          v1::ReportTaskResponse* /*response*/) override {
    return Handle(context, [&] { return cluster_.Report(request->report()); });
  }

  grpc::Status Leave(Context* context, const v1::LeaveRequest* request,
                     v1::LeaveResponse* /*response*/) override {
    return Handle(context, [&] { return cluster_.Leave(request->node_id()); });
  }

 private:
  Cluster& cluster_;
};

}  // namespace

std::vector<std::shared_ptr<grpc::Service>> NewServices(Cluster& cluster, ArtifactStore& artifacts,
                                                        history::JobStore archive) {
  return {std::make_shared<JobService>(cluster, artifacts, std::move(archive)),
          std::make_shared<ArtifactService>(artifacts), std::make_shared<NodeService>(cluster)};
}

}  // namespace lockstep::coordinator
