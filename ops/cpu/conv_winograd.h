#pragma once

#include "ops/cpu/kernel.h"

// 3x3 convolutions of stride 1 by Winograd's F(4x4, 3x3), which needs a quarter of the
// multiplications. Channels must be multiples of 16, and padding at most 2.

namespace lockstep::ops::cpu {

TiledKernel WinogradForward(const Geometry& g, bool relu);
TiledKernel WinogradInputGrad(const Geometry& g);

}  // namespace lockstep::ops::cpu
