#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/kernels/product.h"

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

// A linear layer's product in FP8. Tensor cores want both factors with their terms side by side and
// every size a multiple of 16, so the workspace holds such copies, and the padded result in fp32.
struct Fp8Product {
  static constexpr int kParts = 128;

  int64_t rows() const { return RoundUp(product.rows(), 16); }
  int64_t columns() const { return RoundUp(product.columns(), 16); }
  int64_t depth() const { return RoundUp(product.depth(), 16); }

  // In the workspace, after the largest magnitude in each part of each factor.
  int64_t left_offset() const { return 2 * kParts * 4; }
  int64_t right_offset() const { return left_offset() + RoundUp(rows() * depth() * 2, 256); }
  int64_t result_offset() const { return right_offset() + RoundUp(columns() * depth() * 2, 256); }
  int64_t bytes() const { return result_offset() + RoundUp(rows() * columns() * 4, 256); }

  GemmProblem product;
  DType left;
  DType right;
  DType result;
  // Without FP8 tensor cores the copies are fp16, which holds every FP8 value.
  bool native;
};

cudaError_t StartFp8Factors(const Fp8Product& fp8, LaunchContext& context);
// Takes the scales and the padding out of the result, and applies any bias and ReLU.
cudaError_t StartFp8Result(const Fp8Product& fp8, LaunchContext& context);

}  // namespace lockstep::ops::cuda
