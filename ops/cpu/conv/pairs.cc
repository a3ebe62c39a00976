#include "ops/cpu/conv/pairs.h"

#include <algorithm>

#include "ops/cpu/conv/windows.h"
#include "ops/cpu/gemm/pair_linear.h"

namespace lockstep::ops::cpu {
namespace {

using enum DType;

int64_t GroupOutputs(const Geometry& g) { return g.output_channels / g.groups; }

MatrixReader WeightReader(const Geometry& g, DType dtype) {
  return {{nullptr, dtype}, g.patch_size(), GroupOutputs(g) * g.patch_size()};
}

MatrixReader OutputReader(const Geometry& g, const Bf16* dy) {
  return {{dy, kBf16}, g.output_channels, GroupOutputs(g)};
}

auto WindowReader(const Geometry& g, const Bf16* images) {
  return [&g, images](int64_t group, Range pixels, Range columns, Bf16* to, int64_t stride) {
    GatherWindows(g, group, pixels, columns, images, to, stride);
  };
}

}  // namespace

TiledKernel PairForward(const Geometry& g, bool relu, DType weight, const PairEngine& engine) {
  const PairGemm gemm(engine, {.n = {g.samples * g.output.area(), GroupOutputs(g), g.patch_size()},
                               .batch = g.groups});
  const auto run = [=](const Operands& at, const Pair* packed, const Tiles& tiles) {
    gemm.Run({WindowReader(g, at.input<Bf16>(0)), packed},
             {{at.output(0), kBf16}, g.output_channels, GroupOutputs(g), at.input(2), relu},
             at.workspace.As<float>(), tiles);
  };
  return WithPackedWeight(gemm, WeightReader(g, weight), gemm.scratch_floats(), run);
}

// Computes the gradient of a block of windows, and adds it into fp32 images, which a tile owns.
TiledKernel PairInputGrad(const Geometry& g, DType weight, const PairEngine& engine) {
  const int64_t patch = g.patch_size();
  const int64_t samples = EvenSize(g.samples, CeilDiv(kPairRows, g.output.area()), 1);
  const PairGemm gemm(engine,
                      {{samples * g.output.area(), patch, GroupOutputs(g)}, false, true, g.groups});
  const int64_t image_floats = RoundUpToCacheLine(samples * g.input_size());

  const auto run = [=](const Operands& at, const Pair* packed, const Tiles& tiles) {
    const GemmSizes block = gemm.block();
    tiles.ForEach(CeilDiv(g.samples, samples), [&](int64_t tile, float* images) {
      const Range own = Piece(g.samples, samples, tile);
      const int64_t pixels = own.size() * g.output.area();
      const MatrixReader dy = OutputReader(g, at.input<Bf16>(0) + own.begin * g.output_size());
      std::fill_n(images, own.size() * g.input_size(), 0);
      for (int64_t down = 0; down * block.rows < pixels; ++down) {
        const Range rows = Piece(pixels, block.rows, down);
        for (int64_t group = 0; group < g.groups; ++group) {
          for (int64_t across = 0; across * block.columns < patch; ++across) {
            const Range columns = Piece(patch, block.columns, across);
            const Block sums = gemm.Sum({dy, packed}, {group, rows, columns, {0, GroupOutputs(g)}},
                                        images + image_floats);
            AddWindows(g, group, rows, columns, sums.data, sums.stride, images);
          }
        }
      }
      ToBf16(images, at.output<Bf16>(0) + own.begin * g.input_size(), own.size() * g.input_size());
    });
  };
  return WithPackedWeight(gemm, WeightReader(g, weight), image_floats + gemm.scratch_floats(), run);
}

TiledKernel PairWeightGrad(const Geometry& g, DType weight, const PairEngine& engine) {
  const PairGemm gemm(
      engine,
      {{GroupOutputs(g), g.patch_size(), g.samples * g.output.area()}, true, true, g.groups});
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    gemm.Run({OutputReader(g, at.input<Bf16>(0)), nullptr, WindowReader(g, at.input<Bf16>(1))},
             {{at.output(0), weight}, g.patch_size(), GroupOutputs(g) * g.patch_size()},
             at.workspace.As<float>(), tiles);
  };
  return {gemm.workspace_floats(), gemm.scratch_floats(), run};
}

}  // namespace lockstep::ops::cpu
