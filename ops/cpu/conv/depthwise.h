#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions that take each channel to itself. A vector holds neighbouring channels.
namespace lockstep::ops::cpu {

TiledKernel DepthwiseForward(const Geometry& g, bool relu);
TiledKernel DepthwiseInputGrad(const Geometry& g);
TiledKernel DepthwiseWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
