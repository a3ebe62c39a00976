#pragma once

#include "ops/cuda/kernel.h"
#include "ops/cuda/kernels/product.h"

namespace lockstep::ops::cuda {

// A convolution, a linear layer or a gradient of one, by the means that its shape and type and the
// GPU's generation call for.
Built BuildProduct(const GemmProblem& product, const Signature& types, const Target& target);
Built BuildFp8Product(const GemmProblem& product, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
