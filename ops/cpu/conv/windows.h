#pragma once

#include "ops/core/window.h"

// Moves blocks of the matrix of a convolution's windows, which has a row for each output pixel of
// all samples. A block has no more columns than gemm.h's largest.

namespace lockstep::ops::cpu {

void GatherWindows(const Geometry& g, Range pixels, Range columns, const float* images, float* to,
                   int64_t stride);
// Into panels of this width.
void PackWindows(const Geometry& g, Range pixels, Range columns, const float* images, int64_t width,
                 float* panels);
// The reverse of gathering. Pixels are added in order.
void AddWindows(const Geometry& g, Range pixels, Range columns, const float* from, int64_t stride,
                float* images);

}  // namespace lockstep::ops::cpu
