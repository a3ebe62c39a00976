#pragma once

#include "ops/core/window.h"
#include "ops/cpu/runtime/rows.h"

// Moves blocks of the matrix of a convolution's windows, which has a row for each output pixel of
// all samples. A block has no more than 512 columns, which are those of one group's patch.

namespace lockstep::ops::cpu {

void GatherWindows(const Geometry& g, Range pixels, Range columns, const float* images, float* to,
                   int64_t stride);
void GatherWindows(const Geometry& g, int64_t group, Range pixels, Range columns,
                   const Bf16* images, Bf16* to, int64_t stride);
// Into panels of this width.
void PackWindows(const Geometry& g, Range pixels, Range columns, const float* images, int64_t width,
                 float* panels);
// The reverse of gathering. Pixels are added in order.
void AddWindows(const Geometry& g, int64_t group, Range pixels, Range columns, const float* from,
                int64_t stride, float* images);

}  // namespace lockstep::ops::cpu
