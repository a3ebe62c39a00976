#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/function.h"

namespace lockstep::ops::cuda {

cudaError_t StartAdd(DType dtype, int elements, bool relu, Site& site);
cudaError_t StartRelu(DType dtype, int elements, Site& site);
cudaError_t StartReluGrad(DType dtype, int elements, Site& site);

// With a second input, it gives the gradient.
cudaError_t StartUnary(DType dtype, int elements, Function function, Site& site);

// Finishes the first output in place: adds the third input to each row, if there is one.
cudaError_t StartBiasAndRelu(DType dtype, int elements, int columns, bool relu, Site& site);

struct DropoutRule {
  uint32_t stream;
  uint32_t threshold;
  float scale;
};

// Honours the mask.
cudaError_t StartDropout(DType dtype, const DropoutRule& rule, int samples, int sample_size,
                         Site& site);

// Copies within a device that do not depend on each other, made by one launch.
struct Moves {
  static constexpr int kCapacity = 16;

  struct Move {
    const char* from;
    char* to;
    int64_t bytes;
  };

  Move list[kCapacity];
  int count = 0;
};

cudaError_t StartMoves(const Moves& moves, cudaStream_t stream);

}  // namespace lockstep::ops::cuda
