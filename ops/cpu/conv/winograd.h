#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions of stride 1 under 3x3 or 5x5 windows, with as little as a quarter of the
// multiplications. See winograd-inl.h.

namespace lockstep::ops::cpu {

// An estimate of its time, in multiplications. For other windows it is as large as can be.
int64_t WinogradCost(const Geometry& g);

// The convolution of dy that gives dx.
Geometry Reversed(const Geometry& g);

TiledKernel WinogradForward(const Geometry& g, bool relu);
TiledKernel WinogradInputGrad(const Geometry& g);
// Without the bias's.
TiledKernel WinogradWeightGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
