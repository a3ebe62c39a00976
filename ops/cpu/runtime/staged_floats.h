#pragma once

#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {

// An operand as floats, a sample or a row of `size` at a time. In bf16 each passes through scratch
// memory, where it stays in cache.
class StagedFloats {
 public:
  StagedFloats(DType storage, int64_t size) : is_bf16_(storage == DType::kBf16), size_(size) {}

  int64_t scratch_floats() const { return is_bf16_ ? RoundUpToCacheLine(size_) : 0; }

  const float* Read(Address operand, int64_t index, float* scratch) const {
    if (!is_bf16_) return operand.As<float>() + index * size_;
    ToFloats(operand.As<Bf16>() + index * size_, scratch, size_);
    return scratch;
  }

  // Calls compute(where to leave the floats).
  template <class Compute>
  void Write(Address operand, int64_t index, float* scratch, const Compute& compute) const {
    compute(is_bf16_ ? scratch : operand.As<float>() + index * size_);
    if (is_bf16_) ToBf16(scratch, operand.As<Bf16>() + index * size_, size_);
  }

 private:
  bool is_bf16_;
  int64_t size_;
};

}  // namespace lockstep::ops::cpu
