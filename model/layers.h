#pragma once

#include "lockstep/v1/job_spec.pb.h"
#include "model/network.h"

namespace lockstep::model {

// Adds the layers of a completed job to `network`, as nn.Sequential would. Errors name the layer.
absl::StatusOr<Features> AddLayers(const v1::ModelSpec& spec, Network& network, Features input);

}  // namespace lockstep::model
