#pragma once

#include <memory>
#include <vector>

#include "lockstep/v1/cluster.pb.h"
#include "telemetry/metrics.h"

namespace grpc {
class Service;
}

namespace lockstep::server {

// The gRPC ParameterService. It holds a session for each task, and hands each stream to its own.
class Service {
 public:
  static std::unique_ptr<Service> Create(int threads, telemetry::Metrics& metrics);
  virtual ~Service() = default;

  // Opens the sessions that are new, and closes those that are not listed. A job's slice lasts as
  // long as its ticket.
  virtual void SetTasks(const std::vector<v1::Task>& tasks) = 0;
  virtual grpc::Service* grpc() = 0;
};

}  // namespace lockstep::server
