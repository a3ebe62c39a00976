#pragma once

#include <memory>

#include "coordinator/artifact_store.h"
#include "coordinator/guards.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The gRPC ArtifactService. The artifacts and the guards must outlive it.
std::shared_ptr<grpc::Service> NewArtifactService(ArtifactStore& artifacts, Guards& guards);

}  // namespace lockstep::coordinator
