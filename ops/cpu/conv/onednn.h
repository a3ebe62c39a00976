#pragma once

#include <string>

#include "ops/cpu/runtime/kernel.h"

// Convolutions by oneDNN. Each primitive covers one image and is created and run with one thread,
// since oneDNN's own threading would make the order of its sums depend on the thread count.

namespace lockstep::ops::cpu {

// Whether the processor multiplies this type in matrix units (AMX).
bool HasNativeProducts(DType dtype);

// The operands are fp32, but hold values of `dtype`, which oneDNN may therefore compute in.
Built OneDnnForward(const Geometry& g, DType dtype, bool bias, bool relu);
Built OneDnnInputGrad(const Geometry& g, DType dtype);

// The library's version, and the instruction set that it uses here.
std::string OneDnnName();

}  // namespace lockstep::ops::cpu
