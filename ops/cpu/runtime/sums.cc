#include "ops/cpu/runtime/sums.h"

#include <algorithm>
#include <utility>

namespace lockstep::ops::cpu {

void AddPartials(const Block& partials, float* total, const Tiles& tiles) {
  if (partials.rows == 0) return;
  tiles.ForEachPiece(partials.columns, kStreamingTile / 4, [&](Range piece) {
    AddRows({partials.data + piece.begin, partials.stride, partials.rows, piece.size()},
            total + piece.begin, 0);
  });
}

TiledKernel ColumnSums(int64_t rows, int64_t columns, size_t output, DType dtype) {
  const int64_t tile_rows = std::max(CeilDiv(rows, kEnoughTiles), CeilDiv(kStreamingTile, columns));
  const int64_t parts = CeilDiv(rows, tile_rows);
  const bool widens = dtype == DType::kBf16;
  const int64_t strip = widens ? RoundUp(CeilDiv(kStreamingTile / 2, columns), 8) : tile_rows;
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* sums = at.workspace.As<float>();
    tiles.ForEach(parts, [&](int64_t part, float* scratch) {
      const Range own = Piece(rows, tile_rows, part);
      std::fill_n(sums + part * columns, columns, 0);
      for (int64_t row = own.begin; row < own.end; row += strip) {
        const int64_t count = std::min(strip, own.end - row);
        if (widens) ToFloats(at.input<Bf16>(0) + row * columns, scratch, count * columns);
        AddRows({widens ? scratch : at.input(0) + row * columns, columns, count, columns},
                sums + part * columns, 0);
      }
    });
    std::fill_n(at.output(output), columns, 0);
    AddRows({sums, columns, parts, columns}, at.output(output), 0);
  };
  return {parts * columns, widens ? strip * columns : 0, run};
}

TiledKernel WithBiasGrad(TiledKernel kernel, int64_t rows, int64_t columns) {
  const TiledKernel sums = ColumnSums(rows, columns, 1);
  kernel.workspace_floats = std::max(kernel.workspace_floats, sums.workspace_floats);
  kernel.run = [sums, product = std::move(kernel.run)](const Operands& at, const Tiles& tiles) {
    if (at.output(1) != nullptr) sums.run(at, tiles);
    product(at, tiles);
  };
  return kernel;
}

}  // namespace lockstep::ops::cpu
