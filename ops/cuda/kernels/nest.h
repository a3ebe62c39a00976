#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/dtype.h"
#include "ops/function.h"

// Kernels that walk their operands with strides.
namespace lockstep::ops::cuda {

// Loops, innermost first.
struct Nest {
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
cudaError_t StartBinary(DType dtype, Arithmetic kind, const Nest& nest, Site& site);

// The walks are of this input and of the output.
cudaError_t StartCopy(DType dtype, int input, const Nest& nest, Site& site);

// From a table in the device's memory, or without one all `value`.
cudaError_t StartFill(DType dtype, int elements, const float* table, float value, Site& site);

// A Mixture in the device's memory.
struct DeviceMixture {
  struct Term {
    int source;
    float weight;
  };

  const int* starts;
  const Term* terms;
  int sources;
  Divisor targets;
};

cudaError_t StartBlend(DType dtype, const DeviceMixture& mixture, int elements, int inner,
                       Site& site);

}  // namespace lockstep::ops::cuda
