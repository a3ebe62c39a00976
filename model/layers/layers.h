#pragma once

#include "lockstep/v1/job_spec.pb.h"
#include "model/tensor.h"

namespace lockstep::model {

// The layers of a completed job, as nn.Sequential would run them. A ShapeError names the layer.
Tensor AddLayers(const v1::ModelSpec& spec, const Tensor& images);

}  // namespace lockstep::model
