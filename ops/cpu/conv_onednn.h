#pragma once

#include <string>

#include "ops/cpu/kernel.h"

// Convolutions by oneDNN. Each primitive covers one image and is created and run with one thread,
// since oneDNN's own threading would make the order of its sums depend on the thread count.

namespace lockstep::ops::cpu {

Built OneDnnForward(const Geometry& g, bool bias, bool relu);
Built OneDnnInputGrad(const Geometry& g);

// The library's version, and the instruction set that it uses here.
std::string OneDnnName();

}  // namespace lockstep::ops::cpu
