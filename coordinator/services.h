#pragma once

#include <memory>
#include <vector>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"
#include "coordinator/readers.h"
#include "coordinator/streams.h"
#include "coordinator/throttle.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// What keeps one client from using the coordinator up, or from another's files. Nodes are not
// throttled.
struct Guards {
  Throttle throttle;
  Streams streams;
  ArtifactReaders readers;
};

// The gRPC services of coordinator.proto. The cluster, the artifacts and the guards must outlive
// them. `archive` is a second way into the cluster's store, so that long reads hold nothing else
// up.
std::vector<std::shared_ptr<grpc::Service>> NewServices(Cluster& cluster, ArtifactStore& artifacts,
                                                        Guards& guards, history::JobStore archive,
                                                        bool estimates_memory);

}  // namespace lockstep::coordinator
