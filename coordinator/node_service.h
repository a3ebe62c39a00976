#pragma once

#include <memory>

#include "coordinator/cluster.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC NodeService. A node that waits takes no thread. The cluster must outlive it.
std::shared_ptr<grpc::Service> NewNodeService(Cluster& cluster);

}  // namespace lockstep::coordinator
