#pragma once

#include "ops/cuda/kernel.h"

namespace lockstep::ops::cuda {

Built BuildLinearCrossEntropy(const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
