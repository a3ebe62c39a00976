#include "ops/cpu/gemm.h"

#include <algorithm>
#include <cstring>

#include <hwy/cache_control.h>

#include "ops/cpu/multiply.h"
#include "ops/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/gemm.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// The block of C that stays in registers.
constexpr int kRows = 6;
constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kWidth = kVectors * kLanes;

int64_t Width() { return kWidth; }

// Rows beyond `n.rows` repeat the last, and are not stored. Meanwhile it fetches lines from `soon`.
template <int kUsed>
HWY_INLINE void MultiplyRegisters(GemmSizes n, Matrix a, const float* b, const GemmResult& c,
                                  const float* soon) {
  const Full d;
  const float* rows[kRows];
  Vector sums[kRows][kUsed];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const int64_t row = std::min<int64_t>(r, n.rows - 1);
    rows[r] = a.data + row * a.row_step;
    hwy::Prefetch(c.data + row * c.stride);
    hwy::Prefetch(c.data + row * c.stride + kUsed * kLanes - 1);
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) sums[r][v] = hn::Zero(d);
  }
  for (int64_t line = 0; soon != nullptr && line < kWidth; ++line) hwy::Prefetch(soon + 16 * line);
  const float* const end = b + n.depth * kWidth;
#pragma GCC unroll 4
  for (int64_t at = 0; b != end; b += kWidth, at += a.column_step) {
    Vector right[kUsed];
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vector left = hn::Set(d, rows[r][at]);
#pragma GCC unroll 4
      for (int v = 0; v < kUsed; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
  const auto [data, stride, bias, add, relu] = c;
  const auto finish = [&](auto chunk, int v) HWY_ATTR {
    const Vector shift = bias != nullptr ? chunk.Load(bias) : hn::Zero(d);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      if (r >= n.rows) break;
      const Vector sum = hn::Add(sums[r][v], add ? chunk.Load(data + r * stride) : shift);
      chunk.Store(relu ? Rectify(sum) : sum, data + r * stride);
    }
  };
#pragma GCC unroll 4
  for (int v = 0; v < kUsed; ++v) {
    if (v + 1 < kUsed || n.columns == kUsed * kLanes) {
      finish(Chunk<false>{v * kLanes, kLanes}, v);
    } else {
      finish(Chunk<true>{v * kLanes, n.columns - v * kLanes}, v);
    }
  }
}

// All the rows, by one panel. Each six of A's rows start `block_step` after the six before.
template <int kUsed = kVectors>
HWY_NOINLINE void MultiplyPanel(GemmSizes n, Matrix a, int64_t block_step, const float* b,
                                GemmResult c, bool fetches) {
  if constexpr (kUsed > 1) {
    if (n.columns <= (kUsed - 1) * kLanes)
      return MultiplyPanel<kUsed - 1>(n, a, block_step, b, c, fetches);
  }
  // The next panel comes a little with each block.
  const float* soon = b + n.depth * kWidth;
  const float* const last = fetches ? soon + n.depth * kWidth : soon;
  for (int64_t row = 0; row < n.rows; row += kRows, soon += 16 * kWidth) {
    MultiplyRegisters<kUsed>({std::min<int64_t>(kRows, n.rows - row), n.columns, n.depth}, a, b, c,
                             soon < last ? soon : nullptr);
    a.data += block_step;
    c.data += kRows * c.stride;
  }
}

// `panels` is B, packed. A is copied to `scratch` if it would not stay in cache where it lies.
void MultiplyBlock(const GemmSizes& n, Matrix a, const float* panels, const GemmResult& c,
                   float* scratch) {
  int64_t block_step = kRows * a.row_step;
  if (a.column_step > 256) {
    for (int64_t k = 0; k < n.depth; ++k) {
      const float* from = a.data + k * a.column_step;
      for (int64_t row = 0; row < n.rows; row += 16) hwy::Prefetch(from + 8 * a.column_step + row);
      int64_t row = 0;
      for (; row + kRows <= n.rows; row += kRows)
        std::memcpy(scratch + row * n.depth + k * kRows, from + row, kRows * sizeof(float));
      std::copy(from + row, from + n.rows, scratch + row * n.depth + k * kRows);
    }
    a = {scratch, 1, kRows};
    block_step = kRows * n.depth;
  } else if (a.row_step > 512 && n.columns > 4 * kWidth) {
    const int64_t stride = WholeLines(n.depth) | 16;
    for (int64_t row = 0; row < n.rows; ++row) {
      for (int64_t k = 0; k < n.depth; k += 16) hwy::Prefetch(a.From(row + 2, k).data);
      std::copy_n(a.From(row, 0).data, n.depth, scratch + row * stride);
    }
    a = {scratch, stride};
    block_step = kRows * stride;
  }
  // If all of B fits the first-level cache, C is written in the order in which it lies.
  const bool small = n.depth * n.columns <= 4096;
  const int64_t height = small ? 2 * kRows : n.rows;
  for (int64_t row = 0; row < n.rows; row += height) {
    for (int64_t column = 0; column < n.columns; column += kWidth) {
      MultiplyPanel({std::min(height, n.rows - row), std::min(kWidth, n.columns - column), n.depth},
                    {a.data + row / kRows * block_step, a.row_step, a.column_step}, block_step,
                    panels + column * n.depth,
                    {c.data + row * c.stride + column, c.stride,
                     c.column_bias ? c.column_bias + column : nullptr, c.add, c.relu},
                    !small);
    }
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(Width);
HWY_EXPORT(MultiplyBlock);

namespace {

constexpr GemmSizes kLargestBlock = {144, 384, 384};

int64_t Width() { return HWY_DYNAMIC_DISPATCH(Width)(); }

// Blocks of equal size, so that none is a sliver.
GemmSizes BlockFor(const GemmSizes& n) {
  const auto even = [](int64_t size, int64_t most, int64_t unit) {
    return RoundUp(CeilDiv(size, CeilDiv(size, most)), unit);
  };
  return {even(n.rows, kLargestBlock.rows, 6), even(n.columns, kLargestBlock.columns, Width()),
          even(n.depth, kLargestBlock.depth, 1)};
}

void Pack(Matrix b, int64_t depth, int64_t columns, float* panels) {
  if (b.column_step == 1) return PackPanels({b.data, b.row_step, depth, columns}, Width(), panels);
  PackPanelsTransposed({b.data, b.column_step, columns, depth}, Width(), panels);
}

// A part of C, as one block of the depth adds to it.
GemmResult PartOf(GemmResult c, int64_t row, int64_t column, bool first, bool last) {
  return {c.data + row * c.stride + column, c.stride,
          c.column_bias ? c.column_bias + column : nullptr, c.add || !first, c.relu && last};
}

constexpr int64_t kPanelsFloats = kLargestBlock.depth * kLargestBlock.columns;

}  // namespace

int64_t GemmScratchFloats() {
  return kPanelsFloats + kLargestBlock.rows * (kLargestBlock.depth + 16);
}

void Gemm(const GemmSizes& n, Matrix a, Matrix b, GemmResult c, float* scratch) {
  const GemmSizes block = BlockFor(n);
  for (int64_t column = 0; column < n.columns; column += block.columns) {
    for (int64_t k = 0; k < n.depth; k += block.depth) {
      const int64_t columns = std::min(block.columns, n.columns - column);
      const int64_t depth = std::min(block.depth, n.depth - k);
      Pack(b.From(k, column), depth, columns, scratch);
      for (int64_t row = 0; row < n.rows; row += block.rows) {
        HWY_DYNAMIC_DISPATCH(MultiplyBlock)(
            {std::min(block.rows, n.rows - row), columns, depth}, a.From(row, k), scratch,
            PartOf(c, row, column, k == 0, k + depth == n.depth), scratch + kPanelsFloats);
      }
    }
  }
}

TiledGemm::TiledGemm(const GemmSizes& n) : n_(n), block_(BlockFor(n)) {
  const int64_t tiles = CeilDiv(n.rows, block_.rows) * CeilDiv(n.columns, block_.columns);
  splits_ = std::clamp<int64_t>(n.depth / 1024, 1, CeilDiv(kEnoughTiles / 2, tiles));
  packed_floats_ = n.rows > 2 * block_.rows ? n.depth * RoundUp(n.columns, Width()) : 0;
  if (packed_floats_ == 0) block_.rows = n.rows;
}

void TiledGemm::Run(Matrix a, Matrix b, GemmResult c, float* workspace, const Tiles& tiles) const {
  const int64_t down = CeilDiv(n_.rows, block_.rows);
  const int64_t across = CeilDiv(n_.columns, block_.columns);
  const int64_t layers = CeilDiv(n_.depth, block_.depth);
  // In the order in which a tile reads them.
  const auto panels = [&](Range depth, Range columns) {
    return workspace + columns.begin * n_.depth + depth.begin * RoundUp(columns.size(), Width());
  };
  tiles.ForEach(packed_floats_ > 0 ? layers * across : 0, [&](int64_t tile, float*) {
    const Range depth = Piece(n_.depth, block_.depth, tile / across);
    const Range columns = Piece(n_.columns, block_.columns, tile % across);
    Pack(b.From(depth.begin, columns.begin), depth.size(), columns.size(), panels(depth, columns));
  });
  float* partials = workspace + packed_floats_;
  tiles.ForEach(splits_ * down * across, [&](int64_t tile, float* scratch) {
    const Range columns = Piece(n_.columns, block_.columns, tile % across);
    const Range rows = Piece(n_.rows, block_.rows, tile / across % down);
    const int64_t split = tile / across / down;
    const Range own = EvenPart(layers, splits_, split);
    const GemmResult sum =
        split == 0 ? c : GemmResult{partials + (split - 1) * n_.rows * n_.columns, n_.columns};
    for (int64_t layer = own.begin; layer < own.end; ++layer) {
      const Range depth = Piece(n_.depth, block_.depth, layer);
      const GemmSizes sizes = {rows.size(), columns.size(), depth.size()};
      const GemmResult part = PartOf(sum, rows.begin, columns.begin, layer == own.begin,
                                     splits_ == 1 && layer + 1 == layers);
      if (packed_floats_ == 0) {
        Gemm(sizes, a.From(rows.begin, depth.begin), b.From(depth.begin, columns.begin), part,
             scratch);
      } else {
        HWY_DYNAMIC_DISPATCH(MultiplyBlock)(sizes, a.From(rows.begin, depth.begin),
                                            panels(depth, columns), part, scratch);
      }
    }
  });
  if (splits_ > 1) AddSplits(c, partials, tiles);
}

void TiledGemm::AddSplits(GemmResult c, const float* partials, const Tiles& tiles) const {
  const int64_t size = n_.rows * n_.columns;
  tiles.ForEachPiece(size, kStreamingTile / 4, [&](Range piece) {
    AddRows({partials + piece.begin, size, splits_ - 1, piece.size()}, c.data + piece.begin, 0);
    if (c.relu) RectifyInPlace(c.data + piece.begin, piece.size());
  });
}

}  // namespace lockstep::ops::cpu
#endif
