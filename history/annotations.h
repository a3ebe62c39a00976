#pragma once

#include <string>

#include "base/status.h"
#include "lockstep/v1/coordinator.pb.h"

// What people and sweeps say of a job: its tags, its notes, and which trial it is.

namespace lockstep::history {

// Leaves the job as it was if the request is refused.
absl::Status Annotate(const v1::AnnotateJobRequest& request, v1::Job& job);
// Gives a new job the tags of its job file.
absl::Status TakeTagsOfSpec(v1::Job& job);
void CopyAnnotations(const v1::Job& from, v1::Job& to);

// One that ran to its end before it could be stopped was not.
inline bool WasPruned(const v1::Job& job) {
  return job.trial().pruned() && job.state() == v1::JOB_STATE_CANCELLED;
}

// Its state's name, or "PRUNED".
std::string ShownState(const v1::Job& job);

}  // namespace lockstep::history
