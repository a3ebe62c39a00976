#pragma once

#include <memory>
#include <vector>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC services of coordinator.proto. The arguments must outlive them.
std::vector<std::shared_ptr<grpc::Service>> NewServices(Cluster& cluster, ArtifactStore& artifacts);

}  // namespace lockstep::coordinator
