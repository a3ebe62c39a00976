#pragma once

#include <memory>

#include "coordinator/s3_artifact_store.h"

namespace grpc {
class Service;
}

namespace lockstep::coordinator {

// The service of transfer.proto. The store must outlive it. If it is null, every caller is told to
// go through the coordinator.
std::shared_ptr<grpc::Service> NewTransferService(S3ArtifactStore* store);

}  // namespace lockstep::coordinator
