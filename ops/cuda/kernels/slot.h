#pragma once

#include <cstdint>

#include "ops/core/dtype.h"
#include "ops/cuda/kernels/pointers.h"

namespace lockstep::ops::cuda {

// A place within one of a launch's operands, or within its workspace.
struct Slot {
  enum Where : uint8_t { kNowhere, kInput, kOutput, kWorkspace };

  // Nowhere for a number below 0.
  static Slot Input(int number) { return {number < 0 ? kNowhere : kInput, number}; }
  static Slot Output(int number) { return {number < 0 ? kNowhere : kOutput, number}; }

  Slot operator+(int64_t more) const { return {where, operand, bytes + more}; }
  LOCKSTEP_HOST_DEVICE explicit operator bool() const { return where != kNowhere; }

  template <class T = float>
  LOCKSTEP_HOST_DEVICE T* In(const Pointers& at) const {
    if (where == kNowhere) return nullptr;
    const void* start = where == kInput    ? at.input[operand]
                        : where == kOutput ? at.output[operand]
                                           : at.workspace;
    return reinterpret_cast<T*>(static_cast<char*>(const_cast<void*>(start)) + bytes);
  }

  Where where = kNowhere;
  int operand = 0;
  int64_t bytes = 0;
};

// A matrix for each head of each sample. The steps are in elements.
struct Matrices {
  Matrices Transposed() const {
    return {start, dtype, column_step, row_step, sample_step, head_step, group};
  }
  // From this row and column on.
  Matrices From(int64_t row, int64_t column) const {
    Matrices part = *this;
    part.start = start + StorageBytes(dtype, row * row_step + column * column_step);
    return part;
  }
  LOCKSTEP_HOST_DEVICE int64_t OffsetOf(int sample, int head) const {
    return sample * sample_step + head / group * head_step;
  }

  Slot start;
  DType dtype = DType::kF32;
  int64_t row_step = 0;
  int64_t column_step = 1;
  int64_t sample_step = 0;
  int64_t head_step = 0;
  // This many heads share one matrix.
  int group = 1;
};

}  // namespace lockstep::ops::cuda
