#pragma once

#include <memory>
#include <vector>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC services of coordinator.proto. The cluster and the artifacts must outlive them.
// `archive` is a second way into the cluster's store, so that long reads hold nothing else up.
std::vector<std::shared_ptr<grpc::Service>> NewServices(Cluster& cluster, ArtifactStore& artifacts,
                                                        history::JobStore archive,
                                                        bool estimates_memory);

}  // namespace lockstep::coordinator
