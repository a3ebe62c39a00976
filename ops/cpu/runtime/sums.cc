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

TiledKernel ColumnSums(int64_t rows, int64_t columns, size_t output) {
  const int64_t tile_rows = std::max(CeilDiv(rows, kEnoughTiles), CeilDiv(kStreamingTile, columns));
  const int64_t parts = CeilDiv(rows, tile_rows);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* sums = at.workspace.As<float>();
    tiles.ForEach(parts, [&](int64_t part, float*) {
      const Range own = Piece(rows, tile_rows, part);
      std::fill_n(sums + part * columns, columns, 0);
      AddRows({at.input(0) + own.begin * columns, columns, own.size(), columns},
              sums + part * columns, 0);
    });
    std::fill_n(at.output(output), columns, 0);
    AddRows({sums, columns, parts, columns}, at.output(output), 0);
  };
  return {.workspace_floats = parts * columns, .run = run};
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
