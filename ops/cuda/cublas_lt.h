#pragma once

#include <string>

#include "ops/cuda/kernel.h"
#include "ops/cuda/kernels/convert.h"

// What cuBLASLt does not support is UNIMPLEMENTED.
namespace lockstep::ops::cuda {

// Leaves out the ReLU and the bias's gradient, and the bias unless it `adds_bias`.
absl::StatusOr<DeviceKernel> BuildWithCublasLt(const GemmProblem& product, bool adds_bias,
                                               Libraries& libraries);
// From the padded copies of the factors to the padded result.
absl::StatusOr<DeviceKernel> BuildWithCublasLt(const Fp8Product& fp8, Libraries& libraries);

// "cuBLASLt 13.1.0".
std::string CublasLtVersion();

}  // namespace lockstep::ops::cuda
