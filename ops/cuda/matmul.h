#pragma once

#include "ops/cuda/kernels/multiply.h"
#include "ops/cuda/steps.h"
#include "ops/defs/attention.h"

namespace lockstep::ops::cuda {

// Whether its tensor cores, or failing those its libraries, take this type.
inline bool SupportsMatmulIn(const Target& target, DType dtype) {
  return dtype != DType::kBf16 || target.capability >= 80;
}

// By cuBLASLt, in as few calls as the layout allows. Only a lone product may have a bias, which has
// the result's type.
void AddByCublasLt(Steps& steps, const BatchedProduct& product, Slot bias = {});
// The same, but by our own kernel if it is small and in fp32.
void AddProduct(Steps& steps, const BatchedProduct& product);

Built BuildMatMul(const MatMul& op, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
