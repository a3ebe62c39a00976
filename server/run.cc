#include "server/run.h"

#include "rpc/node_link.h"
#include "server/service.h"

namespace lockstep::server {

absl::Status Run(const Options& options) {
  telemetry::Metrics metrics("server");
  const std::unique_ptr<Service> service = Service::Create(options.threads, metrics);
  RETURN_IF_ERROR(rpc::ShareLocalToken(options.coordinator));
  ASSIGN_OR_RETURN(const auto host,
                   rpc::Host::Start(options.host, {service->grpc()}, metrics, options.coordinator));
  v1::Node offer;
  offer.set_role(v1::NODE_ROLE_SERVER);
  offer.set_threads(options.threads);
  offer.set_memory_bytes(options.memory_bytes);
  ASSIGN_OR_RETURN(const auto link, rpc::NodeLink::Start(options.coordinator, offer, *host));
  while (!link->MayStop()) {
    ASSIGN_OR_RETURN(const auto tasks, link->Tasks());
    service->SetTasks(tasks);
    link->wake_up().Wait(std::chrono::milliseconds(100));
  }
  service->SetTasks({});
  return absl::OkStatus();
}

}  // namespace lockstep::server
