#pragma once

#include <memory>
#include <string>

#include "rpc/coordinator_client.h"

namespace grpc {
class Service;
}

namespace lockstep::worker {

// The gRPC WorkerService.
class Service {
 public:
  static std::unique_ptr<Service> Create();
  virtual ~Service() = default;

  // Probes fail until this is called.
  virtual void AllowProbes(const rpc::CoordinatorClient& coordinator, const std::string& address,
                           const v1::NetworkChoice& network) = 0;
  virtual grpc::Service* grpc() = 0;
};

}  // namespace lockstep::worker
