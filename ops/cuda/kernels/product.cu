#include <algorithm>
#include <iterator>

#include "ops/cuda/kernels/panel.cuh"
#include "ops/cuda/kernels/product.h"

namespace lockstep::ops::cuda {
namespace {

// The matrices of each pass. The left one is of the first input, and the right one of the second.
struct ForwardFactors {
  static constexpr bool kLeftAlongLines = true;
  static constexpr bool kRightAlongLines = true;

  explicit ForwardFactors(const Geometry& g)
      : left(Patches::OfInput(g)), right(g.output_channels, g.patch_size()) {}

  Patches left;
  Dense right;
};

struct InputGradFactors {
  static constexpr bool kLeftAlongLines = true;
  static constexpr bool kRightAlongLines = false;

  explicit InputGradFactors(const Geometry& g) : left(Patches::OfOutput(g)), right(g) {}

  Patches left;
  WeightByTap right;
};

struct WeightGradFactors {
  static constexpr bool kLeftAlongLines = false;
  static constexpr bool kRightAlongLines = false;

  explicit WeightGradFactors(const Geometry& g)
      : left(g.samples * g.output.area(), g.output_channels), right{Patches::OfInput(g)} {}

  Dense left;
  PatchesAndOne right;
};

// Where finished sums go.
struct Result {
  explicit Result(const GemmProblem& product)
      : rows(product.rows()),
        columns(product.columns()),
        padded_columns(product.padded_columns()),
        has_bias_column(product.has_bias_column()),
        relu(product.relu) {}

  __device__ void Write(const Pointers& at, int row, int column, Four sums) const {
    if (columns % 4 == 0 && column < columns) return WritePack(at, row, column, sums);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < columns) WritePack(at, row, column + i, Pack<1>{{sums[i]}});
      if (column + i == columns && has_bias_column) at.output[1][row] = sums[i];
    }
  }

  template <int kWidth>
  __device__ void WritePack(const Pointers& at, int row, int column, Pack<kWidth> sums) const {
    if (at.input[2] != nullptr) {
      const auto bias = Load<kWidth>(at.input[2] + column);
      for (int i = 0; i < kWidth; ++i) sums[i] += bias[i];
    }
    for (int i = 0; i < kWidth; ++i) sums[i] = Rectify(sums[i], relu);
    const int index = row * columns + column;
    Store(Masked(sums, at.mask, index), at.output[0] + index);
  }

  int rows;
  int columns;
  int padded_columns;
  bool has_bias_column;
  bool relu;
};

__device__ void Accumulate(Four& sums, const float* terms) {
  const Four loaded = Load<4>(terms);
  for (int i = 0; i < 4; ++i) sums[i] += loaded[i];
}

// The grid's x axis counts tiles, and its y axis splits.
template <class Factors, int kTileIndex>
struct Multiply {
  static constexpr int kRows = kTiles[kTileIndex].rows;
  static constexpr int kColumns = kTiles[kTileIndex].columns;
  static constexpr int kDepth = kTiles[kTileIndex].depth;
  static constexpr int kThreadRows = kTiles[kTileIndex].thread_rows;
  static constexpr int kThreadColumns = kTiles[kTileIndex].thread_columns;
  static constexpr int kSlices = kTiles[kTileIndex].slices;
  static constexpr int kStages = kTiles[kTileIndex].stages;

  using Left = Panel<kRows, kThreadRows, kDepth, Factors::kLeftAlongLines>;
  using Right = Panel<kColumns, kThreadColumns, kDepth, Factors::kRightAlongLines>;
  using Sums = float[kThreadRows][kThreadColumns];

  static constexpr int kThreads = Left::kSharers * Right::kSharers * kSlices;
  static constexpr int kStageFloats = Left::kFloats + Right::kFloats;
  static constexpr int kSumsPitch = kColumns + 8;
  static constexpr int kSharedBytes =
      4 * std::max(kStages * kStageFloats, kSlices * kRows * kSumsPitch);
  static_assert(kSharedBytes <= 64 << 10, "sm_75 has no more");

  __device__ static int column_sharer() { return threadIdx.x % Right::kSharers; }
  __device__ static int row_sharer() { return threadIdx.x / Right::kSharers % Left::kSharers; }
  __device__ static int slice() { return threadIdx.x / (Right::kSharers * Left::kSharers); }

  __device__ void operator()(const Pointers& at) const {
    float* shared = DynamicShared();
    const Division tile = Divide(blockIdx.x, tiles_across);
    const int top = tile.quotient * kRows;
    const int left = tile.remainder * kColumns;
    const int first_k_tile = blockIdx.y * k_tiles_per_split;
    const int count = min(k_tiles_per_split, k_tiles - first_k_tile);

    // The first turns only fetch, so that fetching stays kStages - 1 k-tiles ahead of multiplying.
    Sums sums = {};
#pragma unroll 1
    for (int k_tile = 1 - kStages; k_tile < count; ++k_tile) {
      if (k_tile >= 0) AwaitCopies<kStages - 2>();
      if (const int ahead = k_tile + kStages - 1; ahead < count) {
        float* stage = shared + ahead % kStages * kStageFloats;
        const int term = (first_k_tile + ahead) * kDepth;
        Left::template Fetch<kThreads>(factors.left, at.input[0], top, term, stage);
        Right::template Fetch<kThreads>(factors.right, at.input[1], left, term,
                                        stage + Left::kFloats);
      }
      EndCopyGroup();
      if (k_tile >= 0) AddKTile(shared + k_tile % kStages * kStageFloats, sums);
    }
    __syncthreads();
    Publish(sums, shared);
    __syncthreads();
    AddSlices(at, shared, top, left);
  }

  __device__ static void AddKTile(const float* stage, Sums& sums) {
#pragma unroll
    for (int step = 0; step < kDepth / kSlices; step += 4) {
      const int term = slice() * (kDepth / kSlices) + step;
      float a[kThreadRows][4];
      float b[kThreadColumns][4];
      Left::Read(stage, row_sharer(), term, a);
      Right::Read(stage + Left::kFloats, column_sharer(), term, b);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int i = 0; i < kThreadRows; ++i) {
#pragma unroll
          for (int j = 0; j < kThreadColumns; ++j) sums[i][j] = fmaf(a[i][k], b[j][k], sums[i][j]);
        }
      }
    }
  }

  __device__ static void Publish(const Sums& sums, float* shared) {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      float* row = shared + (slice() * kRows + Left::Owned(row_sharer(), i)) * kSumsPitch;
#pragma unroll
      for (int j = 0; j < kThreadColumns; ++j) row[Right::Owned(column_sharer(), j)] = sums[i][j];
    }
  }

  __device__ void AddSlices(const Pointers& at, const float* shared, int top, int left) const {
#pragma unroll 2
    for (int i = 4 * threadIdx.x; i < kRows * kColumns; i += 4 * kThreads) {
      const int row = top + i / kColumns;
      const int column = left + i % kColumns;
      if (row >= result.rows || column >= result.padded_columns) continue;
      const float* first = shared + i / kColumns * kSumsPitch + i % kColumns;
      Four sums = Load<4>(first);
#pragma unroll
      for (int s = 1; s < kSlices; ++s) Accumulate(sums, first + s * kRows * kSumsPitch);
      if (gridDim.y == 1) {
        result.Write(at, row, column, sums);
      } else {
        Store(sums,
              at.workspace + (blockIdx.y * result.rows + row) * result.padded_columns + column);
      }
    }
  }

  Factors factors;
  Result result;
  Divisor tiles_across;
  // A k-tile is kDepth terms of the sums.
  int k_tiles;
  int k_tiles_per_split;
};

// A few threads share each four sums, since there may be many splits of a small result.
template <int kSharers>
struct AddSplits {
  static constexpr int kThreads = kBlock;
  static constexpr int kPacks = kThreads / kSharers;

  __device__ void operator()(const Pointers& at) const {
    __shared__ Four shares[kThreads];
    const int size = result.rows * result.padded_columns;
    const int index = 4 * (blockIdx.x * kPacks + threadIdx.x % kPacks);
    Four sums = {};
    if (index < size) {
#pragma unroll 8
      for (int split = threadIdx.x / kPacks; split < splits; split += kSharers) {
        Accumulate(sums, at.workspace + split * size + index);
      }
    }
    shares[threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.x >= kPacks || index >= size) return;
    for (int i = 1; i < kSharers; ++i) Accumulate(sums, shares[i * kPacks + threadIdx.x].values);
    result.Write(at, index / result.padded_columns, index % result.padded_columns, sums);
  }

  Result result;
  int splits;
};

template <int kSharers>
cudaError_t StartAddSplits(const Result& result, int splits, LaunchContext& context) {
  using Body = AddSplits<kSharers>;
  return Start(Body{result, splits}, context,
               CeilDiv(result.rows * result.padded_columns, 4 * Body::kPacks));
}

template <class Factors, int kTileIndex = 0>
cudaError_t StartTiles(const GemmProblem& product, const Tiling& tiling, LaunchContext& context) {
  if constexpr (kTileIndex + 1 < std::size(kTiles)) {
    if (tiling.tile > kTileIndex)
      return StartTiles<Factors, kTileIndex + 1>(product, tiling, context);
  }
  using Body = Multiply<Factors, kTileIndex>;
  const int64_t across = CeilDiv(product.padded_columns(), Body::kColumns);
  const int k_tiles = CeilDiv(product.depth(), Body::kDepth);
  const int k_tiles_per_split = CeilDiv(k_tiles, tiling.splits);
  const Body body = {Factors(product.geometry), Result(product), Divisor(across), k_tiles,
                     k_tiles_per_split};
  const cudaError_t error = Start(body, context, CeilDiv(product.rows(), Body::kRows) * across,
                                  tiling.splits, Body::kSharedBytes);
  if (error != cudaSuccess || tiling.splits == 1) return error;
  return tiling.splits <= 16 ? StartAddSplits<2>(body.result, tiling.splits, context)
                             : StartAddSplits<16>(body.result, tiling.splits, context);
}

}  // namespace

cudaError_t StartProduct(const GemmProblem& product, const Tiling& tiling, LaunchContext& context) {
  if (product.pass == Pass::kForward) return StartTiles<ForwardFactors>(product, tiling, context);
  if (product.pass == Pass::kInputGrad)
    return StartTiles<InputGradFactors>(product, tiling, context);
  return StartTiles<WeightGradFactors>(product, tiling, context);
}

}  // namespace lockstep::ops::cuda
