#pragma once

#include <cstdint>

// For one row. Both can work in place.
namespace lockstep::ops::cpu {

// Of scale * x + bias. The bias may be null.
void SoftmaxRow(const float* x, float scale, const float* bias, float* y, int64_t count);

void SoftmaxGradRow(const float* dy, const float* y, float* dx, int64_t count);

}  // namespace lockstep::ops::cpu
