#pragma once

#include "ops/cuda/kernels/attention.h"
#include "ops/cuda/kernels/numbers.cuh"

// Batched products of matrices that may lie within larger tensors.
namespace lockstep::ops::cuda {

// A matrix for each head of each sample, within one of a launch's operands.
struct Matrices {
  enum Where : uint8_t { kInput, kOutput, kWorkspace };

  Matrices Transposed() const {
    Matrices other = *this;
    other.row_step = column_step;
    other.column_step = row_step;
    return other;
  }

  __device__ Numbers Of(const Pointers& at, int sample, int head) const {
    const float* start = where == kInput    ? at.input[operand]
                         : where == kOutput ? at.output[operand]
                                            : at.workspace;
    return Numbers{start, dtype}.From(offset + sample * sample_step + head / group * head_step);
  }

  Where where;
  int operand;
  DType dtype;
  int64_t offset;
  int64_t sample_step;
  int64_t head_step;
  int row_step;
  int column_step;
  // This many heads share one matrix.
  int group = 1;
};

// A block takes 64x64 of one product, and a thread 4x4 of that.
struct Multiply {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 64;
  static constexpr int kDepth = 16;
  using Panel = Four[kDepth][kSide / 4 + 1];

  // Neighbouring threads read neighbouring elements, whichever way the matrix lies.
  __device__ void Fetch(Numbers from, int line_step, int depth_step, int first, int lines, int term,
                        Panel& panel) const {
    for (int i = threadIdx.x; i < kSide * kDepth; i += kThreads) {
      const int line = depth_step == 1 ? i / kDepth : i % kSide;
      const int k = depth_step == 1 ? i % kDepth : i / kSide;
      const bool exists = first + line < lines && term + k < n.depth;
      panel[k][line / 4][line % 4] =
          exists ? ReadOne(from, (first + line) * line_step + (term + k) * depth_step) : 0;
    }
  }

  __device__ void operator()(const Pointers& at) const {
    __shared__ Panel lefts;
    __shared__ Panel rights;
    const auto [matrix, tile] = Divide(blockIdx.x, tiles);
    const auto [sample, head] = Divide(matrix, heads);
    const auto [down, across] = Divide(tile, tiles_across);
    const int row = threadIdx.x / (kSide / 4);
    const int column = threadIdx.x % (kSide / 4);
    Four sums[4] = {};
    for (int term = 0; term < n.depth; term += kDepth) {
      Fetch(left.Of(at, sample, head), left.row_step, left.column_step, down * kSide, n.rows, term,
            lefts);
      Fetch(right.Of(at, sample, head), right.column_step, right.row_step, across * kSide,
            n.columns, term, rights);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        const Four a = lefts[k][row];
        const Four b = rights[k][column];
        for (int i = 0; i < 16; ++i)
          sums[i / 4][i % 4] = fmaf(a[i / 4], b[i % 4], sums[i / 4][i % 4]);
      }
      __syncthreads();
    }
    const Numbers to = result.Of(at, sample, head);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int y = down * kSide + 4 * row + i / 4;
      const int x = across * kSide + 4 * column + i % 4;
      if (y >= n.rows || x >= n.columns) continue;
      const int place = y * result.row_step + x;
      const float product = sums[i / 4][i % 4] * scale;
      WriteOne(adds ? ReadOne(to, place) + product : product, to, place);
    }
  }

  BatchedSizes n;
  Matrices left;
  Matrices right;
  Matrices result;
  float scale;
  // To what the result holds.
  bool adds;
  Divisor heads;
  Divisor tiles_across;
  Divisor tiles;
};

inline cudaError_t StartMultiply(const BatchedSizes& n, int heads, const Matrices& left,
                                 const Matrices& right, const Matrices& result, float scale,
                                 LaunchContext& context, bool adds = false) {
  const int64_t across = CeilDiv(n.columns, Multiply::kSide);
  const int64_t tiles = across * CeilDiv(n.rows, Multiply::kSide);
  return Start(Multiply{n, left, right, result, scale, adds, Divisor(heads), Divisor(across),
                        Divisor(tiles)},
               context, tiles * n.batch * heads);
}

}  // namespace lockstep::ops::cuda
