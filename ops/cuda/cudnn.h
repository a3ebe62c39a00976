#pragma once

#include <string>

#include "ops/cuda/kernel.h"

namespace lockstep::ops::cuda {

// Leaves out the bias, its gradient and the ReLU. UNIMPLEMENTED if cuDNN does not support it.
absl::StatusOr<DeviceKernel> BuildWithCudnn(const GemmProblem& product, Libraries& libraries);

// "cuDNN 9.19.0".
std::string CudnnVersion();

}  // namespace lockstep::ops::cuda
