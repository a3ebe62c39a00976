#include "ops/cuda/kernels/device.cuh"
#include "ops/cuda/kernels/multiply.h"

namespace lockstep::ops::cuda {
namespace {

// A block takes 64x64 of one product, and a thread 4x4 of that.
struct Multiply : BatchedProduct {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 64;
  static constexpr int kDepth = 16;
  using Panel = Four[kDepth][kSide / 4 + 1];

  // Neighbouring threads read neighbouring elements, whichever way the matrix lies.
  __device__ void Fetch(const float* from, int line_step, int depth_step, int first, int lines,
                        int term, Panel& panel) const {
    for (int i = threadIdx.x; i < kSide * kDepth; i += kThreads) {
      const int line = depth_step == 1 ? i / kDepth : i % kSide;
      const int k = depth_step == 1 ? i % kDepth : i / kSide;
      const bool exists = first + line < lines && term + k < depth;
      panel[k][line / 4][line % 4] =
          exists ? from[(first + line) * line_step + (term + k) * depth_step] : 0;
    }
  }

  __device__ void operator()(const Pointers& at) const {
    __shared__ Panel lefts;
    __shared__ Panel rights;
    const auto [matrix, tile] = Divide(blockIdx.x, tiles);
    const auto [sample, head] = Divide(matrix, by_heads);
    const auto [down, across] = Divide(tile, tiles_across);
    const int row = threadIdx.x / (kSide / 4);
    const int column = threadIdx.x % (kSide / 4);
    Four sums[4] = {};
    for (int term = 0; term < depth; term += kDepth) {
      Fetch(left.start.In(at) + left.OffsetOf(sample, head), left.row_step, left.column_step,
            down * kSide, rows, term, lefts);
      Fetch(right.start.In(at) + right.OffsetOf(sample, head), right.column_step, right.row_step,
            across * kSide, columns, term, rights);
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
    float* to = result.start.In(at) + result.OffsetOf(sample, head);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int y = down * kSide + 4 * row + i / 4;
      const int x = across * kSide + 4 * column + i % 4;
      if (y >= rows || x >= columns) continue;
      const int place = y * result.row_step + x;
      const float product = sums[i / 4][i % 4] * scale;
      to[place] = adds ? to[place] + product : product;
    }
  }

  Divisor by_heads;
  Divisor tiles_across;
  Divisor tiles;
};

}  // namespace

cudaError_t StartMultiply(const BatchedProduct& product, LaunchContext& context) {
  const int64_t across = CeilDiv(product.columns, Multiply::kSide);
  const int64_t tiles = across * CeilDiv(product.rows, Multiply::kSide);
  return Start(Multiply{product, Divisor(product.heads), Divisor(across), Divisor(tiles)}, context,
               tiles * product.samples * product.heads);
}

}  // namespace lockstep::ops::cuda
