#pragma once

#include "ops/cuda/kernels/product.h"

// These decide the order of sums, so they look at a product's shape and at nothing else.

namespace lockstep::ops::cuda {

bool LibraryIsFaster(const GemmProblem& product);

Tiling ChooseTiling(const GemmProblem& product);

}  // namespace lockstep::ops::cuda
