#pragma once

#include <memory>
#include <vector>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"
#include "coordinator/readers.h"
#include "coordinator/streams.h"
#include "coordinator/sweeps.h"
#include "coordinator/throttle.h"
#include "coordinator/webhooks.h"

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

struct SubmissionRules {
  // As for Admit.
  bool estimates_memory;
  WebhookUrls webhooks;
};

// The gRPC services of coordinator.proto. The cluster, the sweeps, the artifacts and the guards
// must outlive them. `read_store` is a second way into the cluster's store, so that long reads hold
// nothing else up.
std::vector<std::shared_ptr<grpc::Service>> NewServices(Cluster& cluster, Sweeps& sweeps,
                                                        ArtifactStore& artifacts, Guards& guards,
                                                        history::JobStore read_store,
                                                        SubmissionRules rules);

}  // namespace lockstep::coordinator
