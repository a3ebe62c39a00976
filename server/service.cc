#include "server/service.h"

#include <algorithm>
#include <map>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "lockstep/v1/parameter_server.grpc.pb.h"
#include "rpc/channel.h"
#include "server/session.h"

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
    std::erase_if(sessions_, [&](const auto& entry) {
      const auto task = std::ranges::find(tasks, entry.first, &v1::Task::job);
      if (task != tasks.end() && task->generation() == entry.second->generation()) return false;
      entry.second->Close();
      return true;
    });
    for (const v1::Task& task : tasks) {
      if (sessions_.contains(task.job())) continue;
      Log("job ", task.job(), ": serving ", Count(task.workers(), "worker"));
      sessions_[task.job()] = std::make_shared<Session>(task, threads_, metrics_);
    }
    job_count_.Set(static_cast<double>(sessions_.size()));
    opened_.notify_all();
  }

  grpc::Status Exchange(grpc::ServerContext* context, RawStream* raw) override {
    GrpcStream stream(*context, *raw);
    const auto serve = [&]() -> absl::Status {
      RETURN_IF_ERROR(rpc::CheckToken(*context));
      v1::ExchangeRequest first;
      if (!stream.Read(first) || !first.has_join()) return BadInput("expected a Join");
      ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Await(first.join(), stream));
      return session->Serve(first.join(), stream);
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
      if (entry == sessions_.end() || entry->second->generation() < join.generation()) continue;
      if (entry->second->generation() == join.generation()) return entry->second;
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
