#include "server/service.h"

#include <map>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "lockstep/v1/parameter_server.grpc.pb.h"
#include "rpc/channel.h"
#include "server/stream_handler.h"

namespace lockstep::server {
namespace {

using RawStream = grpc::ServerReaderWriter<v1::ExchangeResponse, v1::ExchangeRequest>;

class GrpcStream : public Stream {
 public:
  GrpcStream(grpc::ServerContext& context, RawStream& raw) : context_(context), raw_(raw) {}

  bool Read(v1::ExchangeRequest& request) override { return raw_.Read(&request); }
  bool Write(const v1::ExchangeResponse& response) override { return raw_.Write(response); }
  void Cancel() override { context_.TryCancel(); }
  bool cancelled() const override { return context_.IsCancelled(); }

 private:
  grpc::ServerContext& context_;
  RawStream& raw_;
};

class GrpcService : public Service, public v1::ParameterService::Service {
 public:
  GrpcService(int threads, telemetry::Metrics& metrics)
      : threads_(threads),
        metrics_(metrics),
        job_count_(metrics.NewGauges("server_jobs", "Jobs that have a slice here.").Add({})) {}

  grpc::Service* grpc() override { return this; }

  void SetTasks(const std::vector<v1::Task>& tasks) override {
    const std::scoped_lock lock(mutex_);
    std::map<std::string, std::shared_ptr<Session>> earlier = std::exchange(sessions_, {});
    for (const v1::Task& task : tasks) {
      std::shared_ptr<Session>& session = sessions_[task.job()] = earlier[task.job()];
      const bool same_ticket = session && session->task().ticket() == task.ticket();
      if (same_ticket && session->task().generation() == task.generation()) continue;
      if (task.generation() > 0)
        Log("job ", task.job(), ": serving ", Count(task.workers(), "worker"));
      session = std::make_shared<Session>(
          task, same_ticket ? session->retained() : std::make_shared<RetainedState>(threads_),
          metrics_);
    }
    for (const auto& [job, session] : earlier) {
      if (session && (!sessions_.contains(job) || sessions_[job] != session)) session->Close();
    }
    job_count_.Set(static_cast<double>(sessions_.size()));
    opened_.notify_all();
  }

  grpc::Status Exchange(grpc::ServerContext* context, RawStream* raw) override {
    GrpcStream stream(*context, *raw);
    const auto serve = [&]() -> absl::Status {
      RETURN_IF_ERROR(rpc::Admit(*context, rpc::Right::kBeANode).status());
      v1::ExchangeRequest first;
      if (!stream.Read(first) || !first.has_join()) return BadInput("expected a Join");
      ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Await(first.join(), stream));
      return HandleStream(*session, first.join(), stream);
    };
    return rpc::ToGrpc(serve());
  }

 private:
  // A worker can hear of a generation a moment before its server does.
  absl::StatusOr<std::shared_ptr<Session>> Await(const v1::Join& join, const Stream& stream) {
    std::unique_lock lock(mutex_);
    for (const Instant deadline = Now() + std::chrono::seconds(30);
         Now() < deadline && !stream.cancelled();
         opened_.wait_for(lock, std::chrono::milliseconds(100))) {
      const auto entry = sessions_.find(join.job());
      if (entry == sessions_.end() || entry->second->task().generation() < join.generation())
        continue;
      if (entry->second->task().generation() == join.generation()) return entry->second;
      break;
    }
    return absl::AbortedError(absl::StrCat("the parameter server does not have generation ",
                                           join.generation(), " of job ", Quoted(join.job())));
  }

  const int threads_;
  const SessionMetrics metrics_;
  telemetry::Gauge& job_count_;

  std::mutex mutex_;
  std::condition_variable opened_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;
};

}  // namespace

std::unique_ptr<Service> Service::Create(int threads, telemetry::Metrics& metrics) {
  return std::make_unique<GrpcService>(threads, metrics);
}

}  // namespace lockstep::server
