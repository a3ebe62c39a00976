#pragma once

#include "coordinator/artifact_store.h"
#include "lockstep/v1/coordinator.pb.h"
#include "rpc/access.h"

namespace lockstep::coordinator {

// The record of a job that is not yet numbered, if the request is sound and the caller's to make.
// Without `estimates_memory` it is left to the trainers to find that they have too little.
absl::StatusOr<v1::JobRecord> Admit(const v1::SubmitJobRequest& request, const rpc::Caller& caller,
                                    bool estimates_memory);

// Refuses an ONNX file that lockstep cannot take. The workers check it instead if a client has
// converted it, if it is large, or if other checks keep the coordinator busy.
absl::Status CheckUploadedModel(const v1::JobRecord& record, const ArtifactStore& artifacts);

absl::Status CheckPriority(int priority, const rpc::Caller& caller);
// `what` is such as "sweep 3".
absl::Status CheckOwner(const std::string& what, const std::string& owner,
                        const rpc::Caller& caller);
absl::Status CheckOwner(const v1::Job& job, const rpc::Caller& caller);

// The earlier job with the request's changes, unless they would need other uploads.
absl::StatusOr<v1::SubmitJobRequest> Resubmission(const v1::ResubmitJobRequest& request,
                                                  const v1::JobRecord& earlier);

absl::StatusOr<v1::SweepSpec> ReadSweepFile(const v1::ReadSweepFileRequest& request);
absl::StatusOr<v1::JobSpec> ReadJobFile(const v1::ReadJobFileRequest& request);

}  // namespace lockstep::coordinator
