#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions that take each channel to itself. A vector holds neighbouring channels.
// `storage` is the type of the activations, and the weight is fp32.
namespace lockstep::ops::cpu {

TiledKernel DepthwiseForward(const Geometry& g, bool relu, DType storage);
TiledKernel DepthwiseInputGrad(const Geometry& g, DType storage);
TiledKernel DepthwiseWeightGrad(const Geometry& g, DType storage);

}  // namespace lockstep::ops::cpu
