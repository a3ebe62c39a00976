#pragma once

#include <memory>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC AdminService. `database` is the cluster's. The cluster and the artifacts must outlive
// it.
std::shared_ptr<grpc::Service> NewAdminService(Cluster& cluster, ArtifactStore& artifacts,
                                               Path database);

}  // namespace lockstep::coordinator
