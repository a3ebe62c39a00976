#include "ops/defs/indexing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "ops/core/formats.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {
namespace {

// Adds those terms of one line that fall in the given rows of its table.
void ScatterInto(const IndexSizes& n, int64_t line, Range rows, const Operands& at) {
  float* table = at.output(0) + line * n.size * n.inner;
  std::fill(table + rows.begin * n.inner, table + rows.end * n.inner, 0);
  const int64_t run = n.inner / n.index_inner;
  for (int64_t place = 0; place < n.count; ++place) {
    const int32_t* indices = at.input<int32_t>(1) + n.IndexOf(line, place, 0);
    for (int64_t column = 0; column < n.index_inner; ++column) {
      const bool valid = n.Holds(indices[column]);
      const int64_t row = valid ? indices[column] : 0;
      if (row < rows.begin || row >= rows.end) continue;
      const float* terms = at.input(0) + (line * n.count + place) * n.inner + column;
      float* sums = table + row * n.inner + column;
      for (int64_t i = 0; i < run; ++i) sums[i] += valid ? terms[i] : NAN;
    }
  }
}

template <class T>
TiledKernel ScanOf(const TensorType& x, bool backwards) {
  constexpr int64_t kColumns = 1024;
  return {.run = [=, size = x[1], inner = x[2]](const Operands& at, const Tiles& tiles) {
    const int64_t blocks = CeilDiv(inner, kColumns);
    const int64_t step = backwards ? -inner : inner;
    tiles.ForEachPiece(x[0] * blocks, CeilDiv(kStreamingTile, size * inner), [&](Range piece) {
      for (int64_t tile = piece.begin; tile < piece.end; ++tile) {
        const Range columns = Piece(inner, kColumns, tile % blocks);
        int64_t start = (tile / blocks * size + (backwards ? size - 1 : 0)) * inner + columns.begin;
        for (int64_t row = 0; row < size; ++row, start += step) {
          const T* terms = at.input<T>(0) + start;
          T* sums = at.output<T>(0) + start;
          for (int64_t i = 0; i < columns.size(); ++i)
            sums[i] = (row == 0 ? 0 : sums[i - step]) + terms[i];
        }
      }
    });
  }};
}

template <class T>
TiledKernel SortOf(const TensorType& x, bool descending) {
  const auto run = [=, size = x[1], inner = x[2]](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(x[0] * inner, [&](int64_t line, float* scratch) {
      const int64_t start = line / inner * size * inner + line % inner;
      const T* keys = at.input<T>(0) + start;
      const std::span order(reinterpret_cast<int32_t*>(scratch), size);
      std::iota(order.begin(), order.end(), 0);
      // A stable sort would allocate.
      std::ranges::sort(order, [&](int32_t a, int32_t b) {
        return a < b ? !SortsBefore(keys[b * inner], keys[a * inner], descending)
                     : SortsBefore(keys[a * inner], keys[b * inner], descending);
      });
      for (int64_t i = 0; i < size; ++i) at.output<int32_t>(0)[start + i * inner] = order[i];
    });
  };
  return {.scratch_floats = x[1], .run = run};
}

}  // namespace

template <>
Built Build(const Gather& /*op*/, const Signature& types) {
  return TiledKernel{.run = [n = Gather::SizesFor(types), stored = types.inputs[0].dtype](
                                const Operands& at, const Tiles& tiles) {
    const int64_t run = n.inner / n.index_inner;
    tiles.ForEachPiece(n.outer * n.count, CeilDiv(kStreamingTile, n.inner), [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int32_t* indices = at.input<int32_t>(1) + n.IndexOf(row / n.count, row % n.count, 0);
        const int64_t table = row / n.count * n.size * n.inner;
        for (int64_t column = 0; column < n.index_inner; ++column) {
          float* y = at.output(0) + row * n.inner + column;
          const int64_t first = table + indices[column] * n.inner + column;
          if (!n.Holds(indices[column])) {
            std::fill_n(y, run, NAN);
          } else if (IsNarrow(stored)) {
            WidenFrom({at.input(0), stored}, first, std::span(y, run));
          } else {
            std::copy_n(at.input(0) + first, run, y);
          }
        }
      }
    });
  }};
}

// Each tile owns some rows of the result and reads all of their indices, so no two share a sum.
template <>
Built Build(const ScatterAdd& /*op*/, const Signature& types) {
  const IndexSizes n = ScatterAdd::SizesFor(types);
  const int64_t worthwhile =
      (n.size + n.count) * n.inner / (kStreamingTile + 16 * n.count * n.index_inner);
  const int64_t parts = std::clamp<int64_t>(worthwhile, 1, std::min(n.size, kEnoughTiles));
  return TiledKernel{.run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(n.outer * parts, CeilDiv(kStreamingTile, (n.size + n.count) * n.inner),
                       [&](Range piece) {
                         for (int64_t i = piece.begin; i < piece.end; ++i)
                           ScatterInto(n, i / parts, EvenPart(n.size, parts, i % parts), at);
                       });
  }};
}

template <>
Built Build(const Scan& op, const Signature& types) {
  const TensorType& x = types.inputs[0];
  return (x.dtype == DType::kI32 ? ScanOf<uint32_t> : ScanOf<float>)(x, op.backwards);
}

template <>
Built Build(const Sort& op, const Signature& types) {
  const TensorType& x = types.inputs[0];
  return (x.dtype == DType::kI32 ? SortOf<int32_t> : SortOf<float>)(x, op.descending);
}

}  // namespace lockstep::ops::cpu
