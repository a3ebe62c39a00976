#pragma once

#include <cstdint>
#include <span>

#include <absl/functional/function_ref.h>

#include "ops/cpu/runtime/kernel.h"

// The product C = A x B of plain matrices that are too large for multiply.h, whose B must stay in
// the second-level cache. Here a panel of B stays in the first while a block of A passes from the
// second.
namespace lockstep::ops::cpu {

// One of the two steps is 1.
struct Matrix {
  Matrix Transposed() const { return {data, column_step, row_step}; }
  Matrix From(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }

  const float* data;
  int64_t row_step;
  int64_t column_step = 1;
};

struct GemmSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// The depth is part of the result. Every panel's width divides the columns, so that all processors
// have as many blocks.
inline constexpr GemmSizes kLargestBlock = {144, 384, 384};

struct GemmResult {
  float* data;
  int64_t stride;
  const float* column_bias = nullptr;
  bool add = false;
  bool relu = false;
};

// On the calling thread.
void Gemm(const GemmSizes& n, Matrix a, Matrix b, GemmResult c, float* scratch);
int64_t GemmScratchFloats();

// For a B that lies in panels, each of n.depth rows of this width, and an A that stays in cache.
// Meanwhile it prefetches `upcoming`.
int64_t GemmPanelWidth();
void MultiplyPanels(const GemmSizes& n, Matrix a, const float* panels, const GemmResult& c,
                    std::span<const float> upcoming = {});

// A plain matrix as either factor of a TiledGemm.
struct RowsOf {
  Matrix operator()(Range rows, Range depth, float* room) const;
  Matrix a;
};
struct PackerOf {
  void operator()(Range depth, Range columns, float* panels) const;
  Matrix b;
};

// In tiles. C's rows must be whole and adjacent, and it cannot be added to.
class TiledGemm {
 public:
  // Weights are packed once for all tiles. Activations would not stay in cache.
  enum class Right : uint8_t { kWeights, kActivations };

  // Gives a block of A, which it may write into `room` with PaddedStride rows.
  using Rows = absl::FunctionRef<Matrix(Range rows, Range depth, float* room)>;
  using Packer = absl::FunctionRef<void(Range depth, Range columns, float* panels)>;

  TiledGemm(const GemmSizes& n, Right right);

  int64_t workspace_floats() const { return packed_floats_ + (splits_ - 1) * n_.rows * n_.columns; }
  void Run(Rows a, Packer b, GemmResult c, float* workspace, const Tiles& tiles) const;

 private:
  GemmSizes n_;
  // Of a tile, and of the blocks in which its depth is taken.
  GemmSizes block_;
  // A small C of great depth is computed as this many partial sums.
  int64_t splits_;
  // B is packed once for all if several tiles need the same part of it.
  int64_t packed_floats_;
};

}  // namespace lockstep::ops::cpu
