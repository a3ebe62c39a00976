#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

constexpr int kParts = Fp8Product::kParts;

struct Convert : Conversion {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = 4 * ThreadInGrid();
    Four values = ReadFour({at.input[0], from}, index, elements);
    if (adds) {
      const Four terms = ReadFour({at.input[1], term}, index, elements);
      for (int i = 0; i < 4; ++i) values[i] += terms[i];
    } else if (at.input[1] != nullptr) {
      for (int i = 0; i < 4; ++i) values[i] *= *at.input[1];
    }
    WriteFour(values, {at.output[0], to}, index, elements);
  }
};

// One of a product's inputs, and its padded copy.
struct Factor {
  Factor(const Fp8Product& fp8, int input)
      : input(input),
        dtype(input == 0 ? fp8.left : fp8.right),
        is_gradient(input == 0 && fp8.product.pass != Pass::kForward),
        transposed(input == 0 ? fp8.product.pass == Pass::kWeightGrad
                              : fp8.product.pass != Pass::kForward),
        lines(input == 0 ? fp8.product.rows() : fp8.product.columns()),
        depth(fp8.product.depth()),
        padded_lines(input == 0 ? fp8.rows() : fp8.columns()),
        padded_depth(fp8.depth()),
        offset(input == 0 ? fp8.left_offset() : fp8.right_offset()) {}

  __device__ Numbers Source(const Pointers& at) const {
    return {input == 0 ? at.input[0] : at.input[1], dtype};
  }
  __device__ int* Parts(const Pointers& at) const {
    return reinterpret_cast<int*>(at.workspace) + input * kParts;
  }

  // The whole warp must call it.
  __device__ float Scale(const Pointers& at) const {
    int largest = 0;
    for (int i = threadIdx.x % kWarp; i < kParts; i += kWarp) largest = max(largest, Parts(at)[i]);
    return ScaleFor(LargestOfLanes(largest, kWarp), is_gradient ? kLargestE5M2 : kLargestE4M3);
  }

  int input;
  DType dtype;
  bool is_gradient;
  bool transposed;
  int lines;
  int depth;
  int padded_lines;
  int padded_depth;
  int64_t offset;
};

// The grid's y axis counts the two factors.
struct FindLargest {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    __shared__ int of_warps[kThreads / kWarp];
    const Factor& factor = blockIdx.y == 0 ? left : right;
    const int count = factor.lines * factor.depth;
    int largest = 0;
    for (int index = 4 * ThreadInGrid(); index < count; index += 4 * kParts * kThreads) {
      largest = max(largest, LargestMagnitude(ReadFour(factor.Source(at), index, count)));
    }
    largest = LargestOfLanes(largest, kWarp);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = largest;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (const int other : of_warps) largest = max(largest, other);
    factor.Parts(at)[blockIdx.x] = largest;
  }

  Factor left;
  Factor right;
};

// A block takes a square, through shared memory so that it both reads and writes along lines.
struct Quantise {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    __shared__ float square[kWarp][kWarp + 1];
    const float scale = factor.Scale(at);
    const auto [down, across] = Divide(blockIdx.x, squares_across);
    const int lane = threadIdx.x % kWarp;
    for (int step = threadIdx.x / kWarp; step < kWarp; step += kThreads / kWarp) {
      const int y = factor.transposed ? lane : step;
      const int x = factor.transposed ? step : lane;
      square[y][x] = Element(at, down * kWarp + y, across * kWarp + x) * scale;
    }
    __syncthreads();
    const int y = threadIdx.x / (kWarp / 4);
    const int x = threadIdx.x % (kWarp / 4) * 4;
    const int line = down * kWarp + y;
    const int term = across * kWarp + x;
    if (line >= factor.padded_lines || term >= factor.padded_depth) return;
    const Four values = {{square[y][x], square[y][x + 1], square[y][x + 2], square[y][x + 3]}};
    const int index = line * factor.padded_depth + term;
    char* copy = reinterpret_cast<char*>(at.workspace) + factor.offset;
    if (factor.is_gradient) return Put<__nv_fp8_e5m2>(values, copy, index);
    Put<__nv_fp8_e4m3>(values, copy, index);
  }

  __device__ float Element(const Pointers& at, int line, int term) const {
    if (line >= factor.lines || term >= factor.depth) return 0;
    const int index = factor.transposed ? term * factor.lines + line : line * factor.depth + term;
    const Four four = ReadFour(factor.Source(at), index / 4 * 4, factor.lines * factor.depth);
    return index % 4 < 2 ? (index % 2 == 0 ? four[0] : four[1])
                         : (index % 2 == 0 ? four[2] : four[3]);
  }

  template <class T>
  __device__ void Put(Four values, void* copy, int index) const {
    if (native) return Write<T>(values, copy, index);
    for (int i = 0; i < 4; ++i) values[i] = static_cast<float>(T(values[i]));
    Write<__half>(values, copy, index);
  }

  Factor factor;
  Divisor squares_across;
  bool native;
};

struct FinishResult {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const float undo_left = 1 / left.Scale(at);
    const float undo_right = 1 / right.Scale(at);
    const float* sums = at.workspace + offset / 4;
    const int index = 4 * ThreadInGrid();
    const int count = left.lines * right.lines;
    Four values = {};
    for (int i = 0; i < 4; ++i) {
      if (index + i >= count) continue;
      const auto [row, column] = Divide(index + i, columns);
      values[i] = sums[row * right.padded_lines + column] * undo_left * undo_right;
      if (at.input[2] != nullptr) values[i] += at.input[2][column];
      values[i] = Rectify(values[i], relu);
    }
    WriteFour(values, {at.output[0], dtype}, index, count);
  }

  Factor left;
  Factor right;
  Divisor columns;
  int64_t offset;
  DType dtype;
  bool relu;
};

}  // namespace

cudaError_t StartConversion(const Conversion& conversion, LaunchContext& context) {
  return Start(Convert{conversion}, context, CeilDiv(conversion.elements, 4 * kBlock));
}

cudaError_t StartFp8Factors(const Fp8Product& fp8, LaunchContext& context) {
  cudaError_t error = Start(FindLargest{{fp8, 0}, {fp8, 1}}, context, kParts, 2);
  for (int input = 0; input < 2 && error == cudaSuccess; ++input) {
    const Factor factor(fp8, input);
    const int64_t across = CeilDiv(factor.padded_depth, kWarp);
    error = Start(Quantise{factor, Divisor(across), fp8.native}, context,
                  CeilDiv(factor.padded_lines, kWarp) * across);
  }
  return error;
}

cudaError_t StartFp8Result(const Fp8Product& fp8, LaunchContext& context) {
  const GemmProblem& product = fp8.product;
  const FinishResult body = {
      {fp8, 0},   {fp8, 1},    Divisor(product.columns()), fp8.result_offset(),
      fp8.result, product.relu};
  return Start(body, context, CeilDiv(product.rows() * product.columns(), 4 * kBlock));
}

}  // namespace lockstep::ops::cuda
