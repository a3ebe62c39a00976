#pragma once

#include "ops/cuda/kernel.h"

namespace lockstep::ops::cuda {

// A convolution, a linear layer or a gradient of one, by whichever means suits its shape and type.
absl::StatusOr<DeviceKernel> BuildProduct(const GemmProblem& product, const Signature& types,
                                          const Target& target);
absl::StatusOr<DeviceKernel> BuildFp8Product(const GemmProblem& product, const Signature& types,
                                             const Target& target);

}  // namespace lockstep::ops::cuda
