#include "ops/cpu/conv/gemm.h"

#include <algorithm>

#include "ops/cpu/conv/windows.h"
#include "ops/cpu/gemm/gemm.h"
#include "ops/cpu/gemm/multiply.h"

namespace lockstep::ops::cpu {

TiledKernel GemmForward(const Geometry& g, bool relu) {
  const TiledGemm gemm({g.samples * g.output.area(), g.output_channels, g.patch_size()},
                       TiledGemm::Right::kWeights);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const auto windows = [&](Range pixels, Range columns, float* scratch) {
      const int64_t stride = PaddedStride(columns.size());
      GatherWindows(g, pixels, columns, at.input(0), scratch, stride);
      return Matrix{scratch, stride};
    };
    gemm.Run(windows, PackerOf{{at.input(1), 1, g.patch_size()}},
             {at.output(0), g.output_channels, at.input(2), false, relu}, at.workspace.As<float>(),
             tiles);
  };
  return {gemm.workspace_floats(), GemmScratchFloats(), run};
}

TiledKernel GemmWeightGrad(const Geometry& g) {
  const TiledGemm gemm({g.output_channels, g.patch_size(), g.samples * g.output.area()},
                       TiledGemm::Right::kActivations);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const auto windows = [&](Range pixels, Range columns, float* panels) {
      PackWindows(g, pixels, columns, at.input(1), GemmPanelWidth(), panels);
    };
    gemm.Run(RowsOf{{at.input(0), 1, g.output_channels}}, windows, {at.output(0), g.patch_size()},
             at.workspace.As<float>(), tiles);
  };
  return {gemm.workspace_floats(), GemmScratchFloats(), run};
}

// Computes the gradient of a block of windows, and adds it into the images, which a tile owns.
TiledKernel GemmInputGrad(const Geometry& g) {
  const int64_t patch = g.patch_size();
  const int64_t channels = g.output_channels;
  const int64_t width = GemmPanelWidth();
  const int64_t samples = EvenSize(g.samples, CeilDiv(96, g.output.area()), 1);
  // The blocks order the sums, so they are cut for the widest panel on every processor.
  const GemmSizes block = {EvenSize(samples * g.output.area(), 108, 6),
                           EvenSize(patch, kLargestBlock.columns, 64), EvenSize(channels, 256, 1)};
  const int64_t across = CeilDiv(patch, block.columns);
  const int64_t stride = PaddedStride(block.columns);

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const auto panels = [&](Range depth, Range columns) {
      return at.workspace.As<float>() + columns.begin * channels +
             depth.begin * RoundUp(columns.size(), width);
    };
    tiles.ForEach(CeilDiv(channels, block.depth) * across, [&](int64_t tile, float*) {
      const Range depth = Piece(channels, block.depth, tile / across);
      const Range columns = Piece(patch, block.columns, tile % across);
      PackPanels(
          {at.input(1) + depth.begin * patch + columns.begin, patch, depth.size(), columns.size()},
          width, panels(depth, columns));
    });
    const auto add = [&](Range pixels, Range columns, float* windows) {
      const float* dy = at.input(0) + pixels.begin * channels;
      const auto size = static_cast<size_t>(pixels.size() * channels);
      for (int64_t slice = 0; slice * block.depth < channels; ++slice) {
        const Range depth = Piece(channels, block.depth, slice);
        MultiplyPanels({pixels.size(), columns.size(), depth.size()}, {dy + depth.begin, channels},
                       panels(depth, columns), {windows, stride, nullptr, slice > 0},
                       {dy + size, columns.end == patch && depth.end == channels ? size : 0});
      }
      AddWindows(g, 0, pixels, columns, windows, stride, at.output(0));
    };
    tiles.ForEach(CeilDiv(g.samples, samples), [&](int64_t tile, float* windows) {
      const Range own = Piece(g.samples, samples, tile);
      std::fill_n(at.output(0) + own.begin * g.input_size(), own.size() * g.input_size(), 0);
      const int64_t end = own.end * g.output.area();
      for (int64_t first = own.begin * g.output.area(); first < end; first += block.rows) {
        for (int64_t i = 0; i < across; ++i) {
          add({first, std::min(first + block.rows, end)}, Piece(patch, block.columns, i), windows);
        }
      }
    });
  };
  return {channels * RoundUp(patch, width), block.rows * stride, run};
}

}  // namespace lockstep::ops::cpu
