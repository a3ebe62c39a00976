#pragma once

#include <memory>

#include "coordinator/artifact_store.h"
#include "coordinator/cluster.h"
#include "coordinator/guards.h"
#include "coordinator/sweeps.h"
#include "coordinator/webhooks.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

struct SubmissionRules {
  // As for Admit.
  bool estimates_memory;
  WebhookUrls webhooks;
};

// The gRPC JobService. The cluster, the sweeps, the artifacts and the guards must outlive it.
// `read_store` is a second way into the cluster's store, so that long reads hold nothing else up.
std::shared_ptr<grpc::Service> NewJobService(Cluster& cluster, Sweeps& sweeps,
                                             const ArtifactStore& artifacts, Guards& guards,
                                             history::JobStore read_store, SubmissionRules rules);

}  // namespace lockstep::coordinator
