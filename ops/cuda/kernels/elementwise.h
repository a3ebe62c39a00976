#pragma once

#include "ops/cuda/kernels/site.h"
#include "ops/update_math.h"

namespace lockstep::ops::cuda {

cudaError_t StartAdd(int elements, bool relu, Site& site);
cudaError_t StartRelu(int elements, Site& site);
cudaError_t StartReluGrad(int elements, Site& site);

// Finishes the first output in place: adds the third input to each row, if there is one.
cudaError_t StartBiasAndRelu(int elements, int columns, bool relu, Site& site);

struct DropoutRule {
  uint32_t stream;
  uint32_t threshold;
  float scale;
};

// Honours the mask.
cudaError_t StartDropout(const DropoutRule& rule, int samples, int sample_size, Site& site);

cudaError_t StartUpdate(const UpdateRule& rule, const StateSegments& segments, Site& site);

cudaError_t StartSquareBlocks(int elements, Site& site);
cudaError_t StartClip(float norm, int blocks, Site& site);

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
