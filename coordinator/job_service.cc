#include "coordinator/job_service.h"

#include <limits>
#include <utility>

#include "coordinator/admission.h"
#include "coordinator/handler.h"
#include "job/state.h"
#include "job/yaml_writer.h"
#include "lockstep/v1/coordinator.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

constexpr std::chrono::seconds kLongestWait(1);

// Without accounts, callers are told apart by their hosts.
std::string NameOf(const rpc::Caller& caller, const grpc::ServerContext& context) {
  if (!caller.name.empty()) return caller.name;
  const std::string peer = context.peer();
  return peer.substr(0, peer.rfind(':'));
}

class JobService final : public v1::JobService::Service {
  using Context = grpc::ServerContext;
  using enum rpc::Right;

 public:
  JobService(Cluster& cluster, Sweeps& sweeps, const ArtifactStore& artifacts, Guards& guards,
             history::JobStore read_store, SubmissionRules rules)
      : cluster_(cluster),
        sweeps_(sweeps),
        artifacts_(artifacts),
        guards_(guards),
        rules_(std::move(rules)),
        read_store_(std::move(read_store)) {}

  grpc::Status SubmitJob(Context* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) {
      return Put(Submit(*request, caller), response->mutable_job());
    });
  }

  grpc::Status ResubmitJob(Context* context, const v1::ResubmitJobRequest* request,
                           v1::ResubmitJobResponse* response) override {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const v1::JobRecord earlier,
                       WithReadStore([&] { return read_store_.Find(request->id()); }));
      RETURN_IF_ERROR(CheckReader(earlier.job(), caller));
      ASSIGN_OR_RETURN(const v1::SubmitJobRequest again, Resubmission(*request, earlier));
      return Put(Submit(again, caller), response->mutable_job());
    });
  }

  grpc::Status AnnotateJob(Context* context, const v1::AnnotateJobRequest* request,
                           v1::AnnotateJobResponse* response) override {
    return AsOwner(context, request->id(), [&](const auto&) {
      return Put(cluster_.Annotate(*request), response->mutable_job());
    });
  }

  grpc::Status ReadSweepFile(Context* context, const v1::ReadSweepFileRequest* request,
                             v1::ReadSweepFileResponse* response) override {
    return Throttled(context, kUse, [&](const auto&) {
      return Put(coordinator::ReadSweepFile(*request), response->mutable_spec());
    });
  }

  grpc::Status CreateSweep(Context* context, const v1::CreateSweepRequest* request,
                           v1::CreateSweepResponse* response) override {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) {
      return Put(sweeps_.Create(request->spec(), caller.name), response->mutable_sweep());
    });
  }

  grpc::Status FailTrial(Context* context, const v1::FailTrialRequest* request,
                         v1::FailTrialResponse* /*response*/) override {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) -> absl::Status {
      RETURN_IF_ERROR(CheckSweepOwner(request->id(), caller));
      return sweeps_.Fail(request->id(), request->trial(), request->error());
    });
  }

  grpc::Status GetSweep(Context* context, const v1::GetSweepRequest* request,
                        v1::GetSweepResponse* response) override {
    return Throttled(context, kView, [&](const auto&) {
      return Put(WithReadStore([&] { return history::SweepStore(read_store_).Get(*request); }),
                 response);
    });
  }

  grpc::Status ListSweeps(Context* context, const v1::ListSweepsRequest* request,
                          v1::ListSweepsResponse* response) override {
    return Throttled(context, kView, [&](const auto&) {
      return Put(WithReadStore([&] { return history::SweepStore(read_store_).List(*request); }),
                 response);
    });
  }

  grpc::Status CancelSweep(Context* context, const v1::CancelSweepRequest* request,
                           v1::CancelSweepResponse* response) override {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) -> absl::Status {
      RETURN_IF_ERROR(CheckSweepOwner(request->id(), caller));
      return Put(sweeps_.Cancel(request->id()), response->mutable_sweep());
    });
  }

  grpc::Status ReadJobFile(Context* context, const v1::ReadJobFileRequest* request,
                           v1::ReadJobFileResponse* response) override {
    return Throttled(context, kUse, [&](const auto&) {
      return Put(coordinator::ReadJobFile(*request), response->mutable_spec());
    });
  }

  grpc::Status SetJobPriority(Context* context, const v1::SetJobPriorityRequest* request,
                              v1::SetJobPriorityResponse* response) override {
    return AsOwner(context, request->id(), [&](const rpc::Caller& caller) -> absl::Status {
      RETURN_IF_ERROR(CheckPriority(request->priority(), caller));
      return Put(cluster_.SetPriority(request->id(), request->priority()), response->mutable_job());
    });
  }

  grpc::Status DeleteJob(Context* context, const v1::DeleteJobRequest* request,
                         v1::DeleteJobResponse* /*response*/) override {
    return AsOwner(context, request->id(), [&](const auto&) {
      return cluster_.Delete(request->id(), request->only_artifacts());
    });
  }

  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Throttled(context, kView, [&](const auto&) {
      return Put(cluster_.Get(request->id()), response->mutable_job());
    });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Throttled(context, kView,
                     [&](const auto&) { return Put(cluster_.List(*request), response); });
  }

  grpc::Status WatchJob(Context* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return Throttled(context, kView, [&](const rpc::Caller& caller) {
      return Guarded(guards_.streams, context,
                     [&](const auto& moved) { return Follow(*request, caller, *writer, moved); });
    });
  }

  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return AsOwner(context, request->id(), [&](const auto&) -> absl::Status {
      ASSIGN_OR_RETURN(v1::Job job, cluster_.Cancel(request->id(), request->now()));
      v1::WatchJobRequest position;
      position.set_id(job.id());
      position.set_after_sequence(std::numeric_limits<int64_t>::max());
      for (const Instant end = Now() + 5 * kLongestWait;
           !job::HasEnded(job.state()) && Now() < end;) {
        ASSIGN_OR_RETURN(const auto update, cluster_.Await(position, job, kLongestWait));
        job = update.job();
      }
      *response->mutable_job() = std::move(job);
      return absl::OkStatus();
    });
  }

  grpc::Status PauseJob(Context* context, const v1::PauseJobRequest* request,
                        v1::PauseJobResponse* response) override {
    return AsOwner(context, request->id(), [&](const auto&) {
      return Put(cluster_.Pause(request->id()), response->mutable_job());
    });
  }

  grpc::Status ResumeJob(Context* context, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return AsOwner(context, request->id(), [&](const auto&) {
      return Put(cluster_.Resume(request->id()), response->mutable_job());
    });
  }

  grpc::Status ProfileJob(Context* context, const v1::ProfileJobRequest* request,
                          v1::ProfileJobResponse* response) override {
    return AsOwner(context, request->id(), [&](const auto&) {
      return Put(cluster_.Profile(request->id(), request->steps()), response->mutable_job());
    });
  }

  grpc::Status GetJobDetails(Context* context, const v1::GetJobDetailsRequest* request,
                             v1::GetJobDetailsResponse* response) override {
    return WithStoredJob(context, request->id(),
                         [&](const v1::Job& job, const rpc::Caller& caller) -> absl::Status {
                           response->set_job_yaml(job::ToYaml(job.spec()));
                           ASSIGN_OR_RETURN(*response->mutable_details(),
                                            read_store_.Details(history::NumberOf(job.id())));
                           // They show samples of the data.
                           if (!CheckReader(job, caller).ok())
                             response->mutable_details()->clear_predictions();
                           return absl::OkStatus();
                         });
  }

  grpc::Status ListEvents(Context* context, const v1::ListEventsRequest* request,
                          v1::ListEventsResponse* response) override {
    return WithStoredJob(
        context, request->id(), [&](const v1::Job& job, const rpc::Caller& caller) -> absl::Status {
          RETURN_IF_ERROR(CheckReader(job, caller));
          ASSIGN_OR_RETURN(const auto events, read_store_.Events(history::NumberOf(job.id()),
                                                                 request->after_sequence()));
          response->mutable_events()->Assign(events.begin(), events.end());
          return absl::OkStatus();
        });
  }

  grpc::Status GetCurves(Context* context, const v1::GetCurvesRequest* request,
                         v1::GetCurvesResponse* response) override {
    return WithStoredJob(context, request->id(), [&](const auto&, const auto&) {
      return Put(read_store_.Curves(*request), response);
    });
  }

  grpc::Status ListNodes(Context* context, const v1::ListNodesRequest* /*request*/,
                         v1::ListNodesResponse* response) override {
    return Throttled(context, kView, [&](const auto&) {
      *response = cluster_.Nodes();
      return absl::OkStatus();
    });
  }

 private:
  template <class Read>
  std::invoke_result_t<Read> WithReadStore(const Read& read) {
    const std::scoped_lock lock(read_store_mutex_);
    return read();
  }

  absl::Status CheckSweepOwner(const std::string& id, const rpc::Caller& caller) {
    ASSIGN_OR_RETURN(const v1::Sweep sweep,
                     WithReadStore([&] { return history::SweepStore(read_store_).Find(id); }));
    return CheckOwner("sweep " + id, sweep.owner(), caller);
  }

  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request, const rpc::Caller& caller) {
    ASSIGN_OR_RETURN(v1::JobRecord record, Admit(request, caller, rules_.estimates_memory));
    RETURN_IF_ERROR(CheckWebhook(record.job().spec(), rules_.webhooks));
    for (const std::string& sha256 : history::ArtifactsOf(record)) {
      ASSIGN_OR_RETURN(const bool allowed, guards_.readers.MayRead(sha256, caller));
      if (!allowed && artifacts_.Contains(sha256))
        return absl::FailedPreconditionError(sha256 + ": upload the file first");
    }
    RETURN_IF_ERROR(CheckUploadedModel(record, artifacts_));
    if (request.sweep().empty()) return cluster_.Submit(std::move(record));
    RETURN_IF_ERROR(CheckSweepOwner(request.sweep(), caller));
    RETURN_IF_ERROR(sweeps_.Submit(request.sweep(), request.trial(), record));
    return record.job();
  }

  grpc::Status Throttled(const Context* context, rpc::Right right,
                         const std::function<absl::Status(const rpc::Caller&)>& body) {
    return Handle(context, right, [&](const rpc::Caller& caller) -> absl::Status {
      RETURN_IF_ERROR(guards_.throttle.Admit(NameOf(caller, *context), Now()));
      return body(caller);
    });
  }

  absl::Status Follow(v1::WatchJobRequest position, const rpc::Caller& caller,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer,
                      const Streams::Moved& moved) {
    ASSIGN_OR_RETURN(const v1::Job job, cluster_.Get(position.id()));
    if (!CheckReader(job, caller).ok())
      position.set_after_sequence(std::numeric_limits<int64_t>::max());
    v1::WatchJobResponse update;
    do {
      ASSIGN_OR_RETURN(update, cluster_.Await(position, update.job(), kLongestWait));
      if (!writer.Write(update)) return HungUp();
      moved();
      for (const v1::JobEvent& event : update.events())
        position.set_after_sequence(event.sequence());
    } while (!job::HasEnded(update.job().state()) || !update.events().empty());
    return absl::OkStatus();
  }

  grpc::Status WithStoredJob(
      const Context* context, const std::string& id,
      const std::function<absl::Status(const v1::Job&, const rpc::Caller&)>& body) {
    return Throttled(context, kView, [&](const rpc::Caller& caller) -> absl::Status {
      const std::scoped_lock lock(read_store_mutex_);
      ASSIGN_OR_RETURN(const v1::JobRecord record, read_store_.Find(id));
      return body(record.job(), caller);
    });
  }

  template <class Body>
  grpc::Status AsOwner(const Context* context, const std::string& id, const Body& body) {
    return Throttled(context, kUse, [&](const rpc::Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const v1::Job job, cluster_.Get(id));
      RETURN_IF_ERROR(CheckOwner(job, caller));
      return body(caller);
    });
  }

  Cluster& cluster_;
  Sweeps& sweeps_;
  const ArtifactStore& artifacts_;
  Guards& guards_;
  const SubmissionRules rules_;
  std::mutex read_store_mutex_;
  history::JobStore read_store_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewJobService(Cluster& cluster, Sweeps& sweeps,
                                             const ArtifactStore& artifacts, Guards& guards,
                                             history::JobStore read_store, SubmissionRules rules) {
  return std::make_shared<JobService>(cluster, sweeps, artifacts, guards, std::move(read_store),
                                      std::move(rules));
}

}  // namespace lockstep::coordinator
