#pragma once

#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

// From the first input to the first output, in any types.
struct Conversion {
  int elements;
  DType from;
  DType to;
  // The second input, if there is one, is a term of this type; or else one float to multiply by.
  bool adds = false;
  DType term = DType::kF32;
};

cudaError_t StartConversion(const Conversion& conversion, LaunchContext& context);

}  // namespace lockstep::ops::cuda
