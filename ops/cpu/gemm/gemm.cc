#include "ops/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include <hwy/cache_control.h>

#include "ops/cpu/gemm/multiply.h"
#include "ops/cpu/runtime/sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/gemm/gemm.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// The block of C that stays in registers.
constexpr int kRows = 6;
constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kWidth = kVectors * kLanes;

int64_t Width() { return kWidth; }

// Walks over memory that is needed later, a line at a time or more slowly.
struct Prefetcher {
  Prefetcher(std::span<const float> floats, int64_t turns)
      : next(reinterpret_cast<const char*>(floats.data())),
        step(std::min<int64_t>(64, CeilDiv(4 * std::ssize(floats), std::max<int64_t>(turns, 1)))) {}

  HWY_INLINE void Turn() {
    hwy::Prefetch(next);
    next += step;
  }

  const char* next;
  int64_t step;
};

// The prefetchers take a turn for each of this much depth.
constexpr int kTurn = 4;

// Rows beyond `n.rows` repeat the last, and are not stored.
template <int kHeight, int kUsed>
HWY_NOINLINE HWY_FLATTEN void MultiplyRegisters(const GemmSizes& n, const Matrix& a, const float* b,
                                                const GemmResult& c, Prefetcher (&prefetchers)[2]) {
  Prefetcher next_a = prefetchers[0];
  Prefetcher next_b = prefetchers[1];
  const int64_t a_step = a.column_step;
  const Full d;
  const float* rows[kHeight];
  const float* out = c.data;
  Pin(out);
  Vector sums[kHeight][kUsed];
#pragma GCC unroll 6
  for (int r = 0; r < kHeight; ++r) {
    Pin(rows[r] = r == 0 ? a.data : rows[r - 1] + (r < n.rows ? a.row_step : 0));
    hwy::Prefetch(out);
    hwy::Prefetch(out + kUsed * kLanes - 1);
    Pin(out += c.stride);
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) sums[r][v] = hn::Zero(d);
  }
  int64_t at = 0;
  const auto step = [&]() HWY_ATTR {
    Vector right[kUsed];
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      const Vector left = hn::Set(d, rows[r][at]);
#pragma GCC unroll 4
      for (int v = 0; v < kUsed; ++v) Accumulate(sums[r][v], left, right[v]);
    }
    b += kWidth;
    Pin(at += a_step);
  };
  for (const float* const end = b + n.depth / kTurn * kTurn * kWidth; b != end;) {
    next_a.Turn();
    next_b.Turn();
#pragma GCC unroll 4
    for (int i = 0; i < kTurn; ++i) step();
  }
#pragma GCC unroll 1
  for (int64_t left = n.depth % kTurn; left > 0; --left) step();
  Pin(next_a.next);
  prefetchers[0].next = next_a.next;
  prefetchers[1].next = next_b.next;

  const auto [data, stride, bias, add, relu] = c;
  if (n.rows >= kHeight && n.columns == kUsed * kLanes && !relu) {
    float* row = data;
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r, Pin(row += stride)) {
#pragma GCC unroll 4
      for (int v = 0; v < kUsed; ++v) {
        if (add || bias != nullptr) {
          sums[r][v] = hn::Add(sums[r][v], hn::LoadU(d, (add ? row : bias) + v * kLanes));
        }
        hn::StoreU(sums[r][v], d, row + v * kLanes);
      }
    }
    return;
  }
  const auto finish = [&](auto chunk, int v) HWY_ATTR {
    // Adding +0 would change a sum of -0, and only in the blocks that come this way.
    const Vector shift = bias != nullptr ? chunk.Load(bias) : Splat(-0.0);
    float* row = data;
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      if (r >= n.rows) break;
      const Vector sum = hn::Add(sums[r][v], add ? chunk.Load(row) : shift);
      chunk.Store(relu ? Rectify(sum) : sum, row);
      Pin(row += stride);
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
HWY_INLINE void MultiplyPanel(GemmSizes n, Matrix a, int64_t block_step, const float* b,
                              GemmResult c, Prefetcher (&prefetchers)[2]) {
  if constexpr (kUsed > 1) {
    if (n.columns <= (kUsed - 1) * kLanes)
      return MultiplyPanel<kUsed - 1>(n, a, block_step, b, c, prefetchers);
  }
  for (; n.rows > 4; n.rows -= kRows) {
    MultiplyRegisters<kRows, kUsed>(n, a, b, c, prefetchers);
    a.data += block_step;
    c.data += kRows * c.stride;
  }
  if (n.rows > 0) MultiplyRegisters<4, kUsed>(n, a, b, c, prefetchers);
}

// It fetches each panel during the one before, and what follows the panels during the last.
void MultiplyRows(const GemmSizes& n, Matrix a, int64_t block_step, const float* panels,
                  const GemmResult& c, std::span<const float> upcoming) {
  const int64_t turns = CeilDiv(n.rows, kRows) * (n.depth / kTurn);
  const int64_t size = n.depth * kWidth;
  Prefetcher prefetchers[2] = {{upcoming, turns * CeilDiv(n.columns, kWidth)},
                               {{panels, static_cast<size_t>(size)}, turns}};
  for (int64_t column = 0; column < n.columns; column += kWidth, panels += size) {
    prefetchers[1].next = reinterpret_cast<const char*>(panels + size);
    MultiplyPanel({n.rows, std::min(kWidth, n.columns - column), n.depth}, a, block_step, panels,
                  {c.data + column, c.stride, c.column_bias ? c.column_bias + column : nullptr,
                   c.add, c.relu},
                  prefetchers);
  }
}

// `panels` is B, packed. A is copied to `scratch` if it would not stay in cache where it lies.
void MultiplyBlock(const GemmSizes& n, Matrix a, const float* panels, const GemmResult& c,
                   float* scratch) {
  int64_t block_step = kRows * a.row_step;
  // If A's rows follow one another, the next block's will too.
  const size_t ahead =
      a.row_step == n.depth && a.column_step == 1 && a.data != scratch ? n.depth : 0;
  const float* const source = a.data;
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
  } else if (a.row_step % 1024 == 0 && n.columns > 4 * kWidth) {
    // Rows that lie whole pages apart fall into the same cache sets.
    const int64_t stride = PaddedStride(n.depth);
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
    const int64_t rows = std::min(height, n.rows - row);
    MultiplyRows({rows, n.columns, n.depth},
                 {a.data + row / kRows * block_step, a.row_step, a.column_step}, block_step, panels,
                 {c.data + row * c.stride, c.stride, c.column_bias, c.add, c.relu},
                 {source + (row + height) * ahead, rows * ahead});
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(Width);
HWY_EXPORT(MultiplyBlock);
HWY_EXPORT(MultiplyRows);

int64_t GemmPanelWidth() { return HWY_DYNAMIC_DISPATCH(Width)(); }

void MultiplyPanels(const GemmSizes& n, Matrix a, const float* panels, const GemmResult& c,
                    std::span<const float> upcoming) {
  HWY_DYNAMIC_DISPATCH(MultiplyRows)(n, a, 6 * a.row_step, panels, c, upcoming);
}

namespace {

GemmSizes BlockFor(const GemmSizes& n) {
  return {EvenSize(n.rows, kLargestBlock.rows, 6),
          EvenSize(n.columns, kLargestBlock.columns, GemmPanelWidth()),
          EvenSize(n.depth, kLargestBlock.depth, 1)};
}

// Some columns of C, as one layer of the depth adds to them.
GemmResult PartOf(GemmResult c, Range columns, bool first, bool last) {
  return {c.data + columns.begin, c.stride, c.column_bias ? c.column_bias + columns.begin : nullptr,
          c.add || !first, c.relu && last};
}

void MultiplyLayer(Range rows, Range columns, Range depth, TiledGemm::Rows a, const float* panels,
                   GemmResult c, float* room) {
  const int64_t height = EvenSize(rows.size(), kLargestBlock.rows, 6);
  c.data += rows.begin * c.stride;
  for (int64_t row = rows.begin; row < rows.end; row += height, c.data += height * c.stride) {
    const Range block = {row, std::min(row + height, rows.end)};
    HWY_DYNAMIC_DISPATCH(MultiplyBlock)({block.size(), columns.size(), depth.size()},
                                        a(block, depth, room), panels, c, room);
  }
}

constexpr int64_t kPanelsFloats = kLargestBlock.depth * kLargestBlock.columns;

}  // namespace

int64_t GemmScratchFloats() {
  return kPanelsFloats + kLargestBlock.rows * (kLargestBlock.depth + 16);
}

Matrix RowsOf::operator()(Range rows, Range depth, float* /*room*/) const {
  return a.From(rows.begin, depth.begin);
}

void PackerOf::operator()(Range depth, Range columns, float* panels) const {
  const float* data = b.From(depth.begin, columns.begin).data;
  if (b.column_step == 1) {
    return PackPanels({data, b.row_step, depth.size(), columns.size()}, GemmPanelWidth(), panels);
  }
  PackPanelsTransposed({data, b.column_step, columns.size(), depth.size()}, GemmPanelWidth(),
                       panels);
}

void Gemm(const GemmSizes& n, Matrix a, Matrix b, GemmResult c, float* scratch) {
  const GemmSizes block = BlockFor(n);
  for (int64_t across = 0; across * block.columns < n.columns; ++across) {
    const Range columns = Piece(n.columns, block.columns, across);
    for (int64_t layer = 0; layer * block.depth < n.depth; ++layer) {
      const Range depth = Piece(n.depth, block.depth, layer);
      PackerOf{b}(depth, columns, scratch);
      MultiplyLayer({0, n.rows}, columns, depth, RowsOf{a}, scratch,
                    PartOf(c, columns, layer == 0, depth.end == n.depth), scratch + kPanelsFloats);
    }
  }
}

TiledGemm::TiledGemm(const GemmSizes& n, Right right) : n_(n), block_(BlockFor(n)) {
  const int64_t most_rows = 2 * kLargestBlock.rows;
  const bool shared = right == Right::kWeights && n.rows > most_rows;
  packed_floats_ = shared ? n.depth * RoundUp(n.columns, GemmPanelWidth()) : 0;
  if (!shared)
    block_.rows = EvenSize(n.rows, n.rows > 4 * most_rows ? 2 * most_rows : most_rows, 6);
  if (right == Right::kActivations) block_.depth = EvenSize(n.depth, 192, 1);
  const auto tiles = [&] {
    return CeilDiv(n.rows, block_.rows) * CeilDiv(n.columns, block_.columns);
  };
  splits_ = std::clamp<int64_t>(n.depth / 768, 1, CeilDiv(kEnoughTiles / 2, tiles()));
  // The splits are part of the result, but the tiles are not. If there are enough columns to keep
  // the threads busy, one tile takes all the rows and packs its own part of B, which stays in
  // cache.
  if (shared && n.rows <= 2 * most_rows && n.columns >= 512) {
    packed_floats_ = 0;
    block_.rows = n.rows;
  }
  // A few large tiles leave threads idle at the end.
  for (int64_t most = kLargestBlock.columns / 2; splits_ * tiles() < 12 && most >= 96; most /= 2) {
    block_.columns = EvenSize(n.columns, most, GemmPanelWidth());
  }
}

void TiledGemm::Run(Rows a, Packer b, GemmResult c, float* workspace, const Tiles& tiles) const {
  const int64_t down = CeilDiv(n_.rows, block_.rows);
  const int64_t across = CeilDiv(n_.columns, block_.columns);
  const int64_t layers = CeilDiv(n_.depth, block_.depth);
  // In the order in which a tile reads them.
  const auto panels = [&](Range depth, Range columns) {
    return workspace + columns.begin * n_.depth +
           depth.begin * RoundUp(columns.size(), GemmPanelWidth());
  };
  tiles.ForEach(packed_floats_ > 0 ? layers * across : 0, [&](int64_t tile, float*) {
    const Range depth = Piece(n_.depth, block_.depth, tile / across);
    const Range columns = Piece(n_.columns, block_.columns, tile % across);
    b(depth, columns, panels(depth, columns));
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
      if (packed_floats_ == 0) b(depth, columns, scratch);
      MultiplyLayer(rows, columns, depth, a, packed_floats_ == 0 ? scratch : panels(depth, columns),
                    PartOf(sum, columns, layer == own.begin, splits_ == 1 && layer + 1 == layers),
                    scratch + kPanelsFloats);
    }
  });
  if (splits_ == 1) return;
  const int64_t size = n_.rows * n_.columns;
  AddPartials({partials, size, splits_ - 1, size}, c.data, tiles);
  tiles.ForEachPiece(c.relu ? size : 0, kStreamingTile,
                     [&](Range piece) { RectifyInPlace(c.data + piece.begin, piece.size()); });
}

}  // namespace lockstep::ops::cpu
#endif
