#pragma once

#include "ops/core/dtype.h"
#include "ops/core/function.h"
#include "ops/cuda/kernels/launch_context.h"
#include "ops/defs/integer_math.h"

// Kernels that walk their operands with strides.
namespace lockstep::ops::cuda {

// Loops, innermost first.
struct StridedIndex {
  static constexpr int kCapacity = 10;
  struct Level {
    Divisor size;
    int first;
    int second;
  };

  Level levels[kCapacity];
  int count = 0;
  int elements = 0;
  // Where both walks start.
  int first = 0;
  int second = 0;
};

// The walks are of the two inputs.
cudaError_t StartBinary(DType dtype, Arithmetic kind, const StridedIndex& strided,
                        LaunchContext& context);

cudaError_t StartIntegerBinary(IntegerArithmetic kind, const StridedIndex& strided,
                               LaunchContext& context);

// The walks are of this input and of the output.
cudaError_t StartCopy(DType dtype, int input, const StridedIndex& strided, LaunchContext& context);

// From a table in the device's memory, or without one all `value`.
cudaError_t StartFill(DType dtype, int elements, const float* table, float value,
                      LaunchContext& context);

// A SparseMatrix in the device's memory.
struct DeviceSparseMatrix {
  struct Term {
    int source;
    float weight;
  };

  const int* starts;
  const Term* terms;
  int sources;
  Divisor targets;
};

cudaError_t StartSparseMatMul(DType dtype, const DeviceSparseMatrix& matrix, int elements,
                              int inner, LaunchContext& context);

}  // namespace lockstep::ops::cuda
