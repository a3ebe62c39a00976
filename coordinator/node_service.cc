#include "coordinator/node_service.h"

#include <mutex>
#include <set>

#include "coordinator/handler.h"
#include "lockstep/v1/coordinator.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

constexpr rpc::Right kRight = rpc::Right::kBeANode;

// A node may have called again before its earlier connection is known to be dead.
class Attendees {
 public:
  explicit Attendees(Cluster& cluster) : cluster_(cluster) {}

  void Enter(const std::string& node_id) {
    const std::scoped_lock lock(mutex_);
    calls_.insert(node_id);
  }

  void Leave(const std::string& node_id) {
    std::unique_lock lock(mutex_);
    calls_.erase(calls_.find(node_id));
    if (calls_.contains(node_id)) return;
    lock.unlock();
    cluster_.HangUp(node_id);
  }

 private:
  Cluster& cluster_;
  std::mutex mutex_;
  std::multiset<std::string> calls_;
};

class Attendance : public grpc::ServerUnaryReactor {
 public:
  Attendance(Attendees& attendees, std::string node_id)
      : attendees_(attendees), node_id_(std::move(node_id)) {
    attendees_.Enter(node_id_);
  }

  void OnCancel() override {
    attendees_.Leave(node_id_);
    Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

 private:
  Attendees& attendees_;
  const std::string node_id_;
};

using Generated = v1::NodeService;

class NodeService final : public Generated::WithCallbackMethod_Attend<
                              Generated::WithCallbackMethod_Heartbeat<Generated::Service>> {
 public:
  explicit NodeService(Cluster& cluster) : cluster_(cluster), attendees_(cluster) {}

  grpc::ServerUnaryReactor* Heartbeat(grpc::CallbackServerContext* context,
                                      const v1::HeartbeatRequest* request,
                                      v1::HeartbeatResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto reply = [=](absl::StatusOr<v1::HeartbeatResponse> answer) {
      reactor->Finish(rpc::ToGrpc(Put(std::move(answer), response)));
    };
    if (const absl::Status allowed = rpc::Admit(*context, kRight).status(); allowed.ok()) {
      cluster_.Heartbeat(*request, reply);
    } else {
      reply(allowed);
    }
    return reactor;
  }

  grpc::ServerUnaryReactor* Attend(grpc::CallbackServerContext* context,
                                   const v1::AttendRequest* request,
                                   v1::AttendResponse* /*response*/) override {
    const absl::Status allowed = rpc::Admit(*context, kRight).status();
    if (allowed.ok()) return new Attendance(attendees_, request->node_id());
    grpc::ServerUnaryReactor* refusal = context->DefaultReactor();
    refusal->Finish(rpc::ToGrpc(allowed));
    return refusal;
  }

  grpc::Status ReportTask(grpc::ServerContext* context, const v1::ReportTaskRequest* request,
                          v1::ReportTaskResponse* /*response*/) override {
    return Handle(context, kRight, [&](const auto&) { return cluster_.Report(request->report()); });
  }

  grpc::Status Leave(grpc::ServerContext* context, const v1::LeaveRequest* request,
                     v1::LeaveResponse* /*response*/) override {
    return Handle(context, kRight, [&](const auto&) { return cluster_.Leave(request->node_id()); });
  }

 private:
  Cluster& cluster_;
  Attendees attendees_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewNodeService(Cluster& cluster) {
  return std::make_shared<NodeService>(cluster);
}

}  // namespace lockstep::coordinator
