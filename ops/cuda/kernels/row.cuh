#pragma once

#include "ops/cuda/kernels/numbers.cuh"
#include "ops/cuda/kernels/reduce.h"

namespace lockstep::ops::cuda {

// The body of a kernel whose warps take a row each.
struct RowBody : Rows {
  static constexpr int kThreads = 4 * kWarp;

  int64_t blocks() const { return CeilDiv(count, kThreads / kWarp); }

  __device__ static int row() { return blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp; }
  __device__ float At(const float* tensor, int column) const {
    return ReadOne({tensor, dtype}, row() * width + column);
  }
  __device__ void Set(float* tensor, int column, float value) const {
    WriteOne(value, {tensor, dtype}, row() * width + column);
  }

  template <class Visit>
  __device__ void ForEach(Visit visit) const {
    for (int column = threadIdx.x % kWarp; column < width; column += kWarp) visit(column);
  }

  // Every lane gets the same result.
  template <class Term>
  __device__ float Sum(Term term) const {
    float sum = 0;
    ForEach([&](int column) { sum += term(column); });
    for (int gap = kWarp / 2; gap > 0; gap /= 2) sum += __shfl_xor_sync(~0U, sum, gap);
    return sum;
  }

  template <class Score, class Put>
  __device__ void Softmax(Score score, Put put) const {
    float largest = -INFINITY;
    ForEach([&](int column) { largest = fmaxf(largest, score(column)); });
    for (int gap = kWarp / 2; gap > 0; gap /= 2)
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, gap));
    const float sum = Sum([&](int column) { return expf(score(column) - largest); });
    ForEach([&](int column) { put(column, expf(score(column) - largest) / sum); });
  }

  template <class Dy, class Y, class Put>
  __device__ void SoftmaxGrad(Dy dy, Y y, Put put) const {
    const float mean = Sum([&](int column) { return dy(column) * y(column); });
    ForEach([&](int column) { put(column, y(column) * (dy(column) - mean)); });
  }
};

}  // namespace lockstep::ops::cuda
