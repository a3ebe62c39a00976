#pragma once

#include <cstdint>

#include "ops/core/function.h"

// For kernels that apply a function to a tile while it is in cache. Both can work in place.
namespace lockstep::ops::cpu {

void Apply(Function function, const float* x, float* y, int64_t count);

// dx = dy * slope(x)
void ApplySlope(Function function, const float* dy, const float* x, float* dx, int64_t count);

}  // namespace lockstep::ops::cpu
