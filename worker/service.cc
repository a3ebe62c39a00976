#include "worker/service.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "base/signals.h"
#include "lockstep/v1/worker.grpc.pb.h"
#include "rpc/channel.h"
#include "worker/probe.h"
#include "worker/rendezvous_host.h"

namespace lockstep::worker {
namespace {

class GrpcService : public Service, public v1::WorkerService::Service {
 public:
  grpc::Service* grpc() override { return this; }

  void AllowProbes(const rpc::CoordinatorClient& coordinator, const std::string& address,
                   const v1::NetworkChoice& network) override {
    const std::scoped_lock lock(probing_);
    coordinator_ = coordinator.WithStop(StopRequested);
    address_ = address;
    network_ = network;
  }

  grpc::Status Meet(grpc::ServerContext* context, const v1::MeetRequest* request,
                    grpc::ServerWriter<v1::MeetResponse>* writer) override {
    const auto serve = [&]() -> absl::Status {
      RETURN_IF_ERROR(rpc::Admit(*context, rpc::Right::kBeANode).status());
      ASSIGN_OR_RETURN(const std::vector<std::string> notes,
                       rendezvous_.Meet(*request, [&] { return context->IsCancelled(); }));
      v1::MeetResponse response;
      for (const std::string& note : notes) {
        response.set_note(note);
        if (!writer->Write(response)) break;
      }
      return absl::OkStatus();
    };
    return rpc::ToGrpc(serve());
  }

  grpc::Status Probe(grpc::ServerContext* context, const v1::ProbeRequest* request,
                     v1::ProbeResponse* response) override {
    const auto serve = [&]() -> absl::Status {
      RETURN_IF_ERROR(rpc::Admit(*context, rpc::Right::kUse).status());
      const std::unique_lock lock(probing_, std::chrono::seconds(1));
      if (!lock || !coordinator_) return absl::ResourceExhaustedError("it is in another probe");
      ASSIGN_OR_RETURN(const v1::ProbeOrders orders, OrdersFor(*request, *coordinator_));
      ASSIGN_OR_RETURN(*response, RunProbe(orders, [&] { return context->IsCancelled(); }));
      return absl::OkStatus();
    };
    return rpc::ToGrpc(serve());
  }

 private:
  // The address comes from the coordinator, so that a caller cannot aim a worker elsewhere.
  absl::StatusOr<v1::ProbeOrders> OrdersFor(const v1::ProbeRequest& request,
                                            const rpc::CoordinatorClient& coordinator) const {
    ASSIGN_OR_RETURN(const v1::ListNodesResponse list, coordinator.ListNodes());
    const auto first = std::ranges::find(list.nodes(), request.first_worker(),
                                         [](const auto& status) { return status.node().id(); });
    if (first == list.nodes().end()) return absl::NotFoundError("the other worker has gone");
    v1::ProbeOrders orders;
    orders.set_rendezvous("probe/" + request.rendezvous());
    orders.set_rendezvous_address(first->node().address());
    orders.set_rank(first->node().address() == address_ ? 0 : 1);
    *orders.mutable_network() = network_;
    orders.set_requires_tls(list.requires_tls());
    return orders;
  }

  RendezvousHost rendezvous_;
  std::timed_mutex probing_;
  std::optional<rpc::CoordinatorClient> coordinator_;
  std::string address_;
  v1::NetworkChoice network_;
};

}  // namespace

std::unique_ptr<Service> Service::Create() { return std::make_unique<GrpcService>(); }

}  // namespace lockstep::worker
