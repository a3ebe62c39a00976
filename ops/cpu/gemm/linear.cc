#include "ops/cpu/gemm/linear.h"

#include <algorithm>
#include <array>

#include "ops/cpu/gemm/gemm.h"
#include "ops/cpu/gemm/multiply.h"
#include "ops/cpu/gemm/narrow_matrix.h"
#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/sums.h"

// Where a shard has few rows and a layer has many weights, each kernel passes over the weights
// once, in the order in which they lie, and packs the smaller operand where it can. Many rows go to
// gemm.h.

namespace lockstep::ops::cpu {
namespace {

using enum TiledGemm::Right;

struct Sizes {
  int64_t samples;
  int64_t inputs;
  int64_t outputs;
};

// Rows of the weight in a tile: a multiple of every register block's height.
constexpr int64_t kWeightRows = 24;

bool IsTall(const Sizes& n) { return n.samples > 128; }

// Packs the weight, or its transpose, as PackerOf does.
struct WeightPanels {
  void operator()(Range depth, Range columns, float* panels) const {
    // Whole panels, and whole blocks of a scaled type.
    constexpr int64_t kStrip = 64;
    std::array<float, kStrip * kLargestBlock.depth> room;
    const int64_t size = IsNarrow(weight.numbers.dtype) ? kStrip : columns.size();
    for (int64_t first = columns.begin; first < columns.end; first += size) {
      const Range strip = {first, std::min(first + size, columns.end)};
      float* to = panels + (first - columns.begin) * depth.size();
      transposed
          ? PackPanelsTransposed(weight.Read(strip, depth, room.data()), GemmPanelWidth(), to)
          : PackPanels(weight.Read(depth, strip, room.data()), GemmPanelWidth(), to);
    }
  }

  NarrowMatrix weight;
  bool transposed;
};

// Calls factors(operands) for A and B's packer.
template <class Factors>
TiledKernel Tall(const GemmSizes& n, TiledGemm::Right right, bool relu, Factors factors) {
  const TiledGemm gemm(n, right);
  return {gemm.workspace_floats(), GemmScratchFloats(),
          [=](const Operands& at, const Tiles& tiles) {
            const auto [a, b] = factors(at.input(0), at.input(1));
            gemm.Run(RowsOf{a}, b, {at.output(0), n.columns, at.input(2), false, relu},
                     at.workspace.As<float>(), tiles);
          }};
}

TiledKernel TallWeightGrad(const Sizes& n) {
  const auto factors = [n](const float* dy, const float* x) {
    return std::pair(Matrix{dy, 1, n.outputs}, PackerOf{{x, n.inputs}});
  };
  return WithBiasGrad(Tall({n.outputs, n.inputs, n.samples}, kActivations, false, factors),
                      n.samples, n.outputs);
}

}  // namespace

// Computes the transpose of y, as weight x transpose(x), in slabs of the input features.
template <>
Built Build(const Linear& op, const Signature& types) {
  const Sizes n = {types.inputs[0].rows(), types.inputs[0].shape.back(),
                   types.outputs[0].shape.back()};
  const DType stored = types.inputs[1].dtype;
  if (IsTall(n)) {
    return Tall({n.samples, n.outputs, n.inputs}, kWeights, op.relu,
                [=](const float* x, const void* weight) {
                  return std::pair(Matrix{x, n.inputs},
                                   WeightPanels{{{weight, stored}, n.inputs}, true});
                });
  }
  const int64_t width = PanelWidth(n.samples);
  const int64_t padded = RoundUp(n.samples, width);
  const int64_t slab_size = CeilDiv(n.inputs, CeilDiv(n.inputs, 1024));
  const int64_t slabs = CeilDiv(n.inputs, slab_size);
  const int64_t blocks = CeilDiv(n.outputs, kWeightRows);
  const int64_t partial_size = n.outputs * padded;

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* panels = at.workspace.As<float>();
    float* partials = panels + n.inputs * padded;
    tiles.ForEachPiece(n.inputs, slab_size, [&](Range slab) {
      PackPanelsTransposed({at.input(0) + slab.begin, n.inputs, n.samples, slab.size()}, width,
                           panels + slab.begin * padded);
    });
    const auto multiply = [&](int64_t slab_index, Range rows, float* room) {
      const Range slab = Piece(n.inputs, slab_size, slab_index);
      const Block weight = NarrowMatrix{{at.input(1), stored}, n.inputs}.Read(rows, slab, room);
      std::array<int32_t, kWeightRows> starts;
      for (int32_t row = 0; row < kWeightRows; ++row)
        starts[row] = static_cast<int32_t>(row * weight.stride);
      Multiply({.a = weight.data,
                .row_starts = std::span(starts).first(rows.size()),
                .walk = {slab.size()},
                .panels = panels + slab.begin * padded,
                .panel_width = width,
                .columns = padded,
                .c = partials + slab_index * partial_size + rows.begin * padded,
                .c_stride = padded});
    };
    const auto finish = [&](Range rows) {
      float* sums = partials + rows.begin * padded;
      const int64_t size = rows.size() * padded;
      if (slabs > 1) AddRows({sums + partial_size, partial_size, slabs - 1, size}, sums, 0);
      if (const float* bias = at.input(2)) {
        for (int64_t r = 0; r < rows.size(); ++r) {
          const float shift = bias[rows.begin + r];
          for (float& sum : std::span(sums + r * padded, padded)) sum += shift;
        }
      }
      if (op.relu) RectifyInPlace(sums, size);
      Transpose({sums, padded, rows.size(), n.samples}, at.output(0) + rows.begin, n.outputs);
    };
    tiles.ForEach(slabs * blocks, [&](int64_t tile, float* room) {
      const Range rows = Piece(n.outputs, kWeightRows, tile % blocks);
      multiply(tile / blocks, rows, room);
      if (slabs == 1) finish(rows);
    });
    if (slabs > 1) tiles.ForEachPiece(n.outputs, kWeightRows, finish);
  };
  return TiledKernel{.workspace_floats = n.inputs * padded + slabs * partial_size,
                     .scratch_floats = kWeightRows * slab_size,
                     .run = run};
}

template <>
Built Build(const LinearInputGrad& /*op*/, const Signature& types) {
  const Sizes n = {types.inputs[0].rows(), types.outputs[0].shape.back(),
                   types.inputs[0].shape.back()};
  const DType stored = types.inputs[1].dtype;
  if (IsTall(n)) {
    return Tall({n.samples, n.inputs, n.outputs}, kWeights, false,
                [=](const float* dy, const void* weight) {
                  return std::pair(Matrix{dy, n.outputs},
                                   WeightPanels{{{weight, stored}, n.inputs}, false});
                });
  }
  const int64_t width = PanelWidth(n.inputs);
  // A packed block of the weight stays in the first-level cache while the samples pass over it.
  const int64_t tile_columns = RoundUp(128, width);
  constexpr int64_t kDepth = 48;

  const auto run = [=, starts = EvenRowStarts(n.samples, n.outputs)](const Operands& at,
                                                                     const Tiles& tiles) {
    tiles.ForEach(CeilDiv(n.inputs, tile_columns), [&](int64_t tile, float* panels) {
      const Range columns = Piece(n.inputs, tile_columns, tile);
      for (int64_t row = 0; row < n.outputs; row += kDepth) {
        const int64_t depth = std::min(kDepth, n.outputs - row);
        PackPanels(NarrowMatrix{{at.input(1), stored}, n.inputs}.Read(
                       {row, row + depth}, columns, panels + kDepth * tile_columns),
                   width, panels);
        Multiply({.a = at.input(0) + row,
                  .row_starts = starts,
                  .walk = {depth},
                  .panels = panels,
                  .panel_width = width,
                  .columns = columns.size(),
                  .c = at.output(0) + columns.begin,
                  .c_stride = n.inputs,
                  .add_to_c = row > 0});
      }
    });
  };
  return TiledKernel{.scratch_floats = 2 * kDepth * tile_columns, .run = run};
}

template <>
Built Build(const BiasGrad& /*op*/, const Signature& types) {
  return ColumnSums(types.inputs[0].rows(), types.inputs[0].shape.back(), 0, types.inputs[0].dtype);
}

template <>
Built Build(const LinearWeightGrad& op, const Signature& types) {
  const Sizes n = {types.inputs[0].rows(), types.inputs[1].shape.back(),
                   types.inputs[0].shape.back()};
  if (IsTall(n)) return TallWeightGrad(n);
  const int64_t width = PanelWidth(n.inputs);
  const int64_t slab_size = RoundUp(CeilDiv(n.inputs, CeilDiv(n.inputs, 1024)), width);
  const int64_t blocks = CeilDiv(n.outputs, kWeightRows);

  const auto run = [=, starts = EvenRowStarts(kWeightRows, n.samples)](const Operands& at,
                                                                       const Tiles& tiles) {
    auto* panels = at.workspace.As<float>();
    tiles.ForEachPiece(n.inputs, slab_size, [&](Range slab) {
      PackPanels({at.input(1) + slab.begin, n.inputs, n.samples, slab.size()}, width,
                 panels + slab.begin * n.samples);
    });
    tiles.ForEach(CeilDiv(n.inputs, slab_size) * blocks, [&](int64_t tile, float* transposed) {
      const Range slab = Piece(n.inputs, slab_size, tile / blocks);
      const Range rows = Piece(n.outputs, kWeightRows, tile % blocks);
      const Block dy = {at.input(0) + rows.begin, n.outputs, n.samples, rows.size()};
      Transpose(dy, transposed, n.samples);
      Multiply({.a = transposed,
                .row_starts = std::span(starts).first(rows.size()),
                .walk = {n.samples},
                .panels = panels + slab.begin * n.samples,
                .panel_width = width,
                .columns = slab.size(),
                .c = at.output(0) + rows.begin * n.inputs + slab.begin,
                .c_stride = n.inputs});
      if (op.bias && slab.begin == 0) {
        std::fill_n(at.output(1) + rows.begin, rows.size(), 0);
        AddRows(dy, at.output(1) + rows.begin, 0);
      }
    });
  };
  return TiledKernel{.workspace_floats = RoundUp(n.inputs, width) * n.samples,
                     .scratch_floats = kWeightRows * n.samples,
                     .run = run};
}

}  // namespace lockstep::ops::cpu
