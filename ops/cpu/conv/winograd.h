#pragma once

#include "ops/cpu/runtime/kernel.h"

// Convolutions of stride 1 under 3x3 or 5x5 windows, with as little as a quarter of the
// multiplications. See winograd-inl.h.

namespace lockstep::ops::cpu {

// An estimate of the time, in multiplications. The largest int64_t if the window is not supported.
int64_t WinogradCost(const Geometry& g);

// The convolution of dy that gives dx.
Geometry Reversed(const Geometry& g);

// The images are fp32 or bf16. All else is fp32.
TiledKernel WinogradForward(const Geometry& g, bool relu, DType images = DType::kF32);
TiledKernel WinogradInputGrad(const Geometry& g, DType images = DType::kF32);
// Does not compute the bias's gradient.
TiledKernel WinogradWeightGrad(const Geometry& g, DType images = DType::kF32);

}  // namespace lockstep::ops::cpu
