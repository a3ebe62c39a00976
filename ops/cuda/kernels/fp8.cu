#include <algorithm>

#include "ops/cuda/kernels/fp8.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

struct FindLargest : Fp8Factor {
  static constexpr int kThreads = 1024;

  __device__ void operator()(const Pointers& at) const {
    const int count = lines * depth;
    int largest = 0;
#pragma unroll 4
    for (int index = 4 * ThreadInGrid(); index < count; index += 4 * gridDim.x * kThreads)
      largest = max(largest, LargestMagnitude(ReadFour({at.input[0], dtype}, index, count)));
    const float all = OverBlock<kThreads>(__int_as_float(largest), [](float a, float b) {
      return Magnitude(a) > Magnitude(b) ? a : b;
    });
    if (threadIdx.x == 0) at.output[0][blockIdx.x] = all;
  }
};

// A block takes a square, through shared memory so that it both reads and writes along lines.
struct Quantise : Fp8Factor {
  static constexpr int kThreads = kBlock;
  static constexpr int kSide = 64;

  // From the source's row and column on.
  __device__ Four Fetch(const Pointers& at, int row, int column) const {
    const int rows = transposed ? depth : lines;
    const int columns = transposed ? lines : depth;
    Four values = {};
    if (row >= rows || column >= columns) return values;
    if (columns % 4 == 0)
      return ReadFour({at.input[0], dtype}, row * columns + column, rows * columns);
    for (int i = 0; i < 4; ++i) {
      const int index = row * columns + column + i;
      if (column + i < columns) values[i] = ReadAny({at.input[0], dtype}, index, rows * columns);
    }
    return values;
  }

  __device__ void operator()(const Pointers& at) const {
    __shared__ float square[kSide][kSide + 1];
    const auto [down, across] = Divide(blockIdx.x, squares_across);
#pragma unroll
    for (int turn = 0; turn < kSide * kSide / 4 / kThreads; ++turn) {
      const int row = (turn * kThreads + threadIdx.x) / (kSide / 4);
      const int column = threadIdx.x % (kSide / 4) * 4;
      const Four values = Fetch(at, (transposed ? across : down) * kSide + row,
                                (transposed ? down : across) * kSide + column);
      for (int i = 0; i < 4; ++i)
        (transposed ? square[column + i][row] : square[row][column + i]) = values[i];
    }
    int largest = 0;
    for (int i = threadIdx.x % kWarp; i < parts; i += kWarp)
      largest = max(largest, Magnitude(at.output[0][i]));
    const float scale =
        ScaleFor(LargestOfLanes(largest, kWarp), is_gradient ? kLargestE5M2 : kLargestE4M3);
    if (ThreadInGrid() == 0) at.output[0][kInverseScaleOffset / 4] = 1 / scale;
    __syncthreads();
    const int y = threadIdx.x / (kSide / 16);
    const int x = threadIdx.x % (kSide / 16) * 16;
    if (down * kSide + y >= padded_lines() || across * kSide + x >= padded_depth()) return;
    Pack<16> values;
    for (int i = 0; i < 16; ++i) values[i] = square[y][x + i] * scale;
    const int index = (down * kSide + y) * padded_depth() + across * kSide + x;
    if (is_gradient) return Put<__nv_fp8_e5m2>(values, at.output[0] + kValuesOffset / 4, index);
    Put<__nv_fp8_e4m3>(values, at.output[0] + kValuesOffset / 4, index);
  }

  template <class T>
  __device__ void Put(Pack<16> values, void* copy, int index) const {
    if (native) return Write<T>(values, copy, index);
    for (int i = 0; i < 16; ++i) values[i] = static_cast<float>(T(values[i]));
    Write<__half>(values, copy, index);
  }

  int parts;
  Divisor squares_across;
};

struct FinishResult : Fp8Result {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = 4 * ThreadInGrid();
    Four values = {};
    for (int i = 0; i < 4; ++i) {
      if (index + i >= rows * columns) continue;
      const auto [row, column] = Divide(index + i, by_columns);
      values[i] = at.input[0][row * padded_columns + column] * *at.input[1] * *at.input[2];
      if (at.input[3] != nullptr) values[i] += at.input[3][column];
      values[i] = Rectify(values[i], relu);
    }
    WriteFour(values, {at.output[0], dtype}, index, rows * columns);
  }

  Divisor by_columns;
};

}  // namespace

cudaError_t StartQuantise(const Fp8Factor& factor, LaunchContext& context) {
  const int parts =
      std::min<int64_t>(Fp8Factor::kMaxParts,
                        CeilDiv(int64_t{factor.lines} * factor.depth, 16 * FindLargest::kThreads));
  const cudaError_t error = Start(FindLargest{factor}, context, parts);
  const int64_t across = CeilDiv(factor.depth, Quantise::kSide);
  return error != cudaSuccess ? error
                              : Start(Quantise{factor, parts, Divisor(across)}, context,
                                      CeilDiv(factor.lines, Quantise::kSide) * across);
}

cudaError_t StartFp8Result(const Fp8Result& result, LaunchContext& context) {
  return Start(FinishResult{result, Divisor(result.columns)}, context,
               CeilDiv(int64_t{result.rows} * result.columns, 4 * kBlock));
}

}  // namespace lockstep::ops::cuda
