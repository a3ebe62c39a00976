#include "ops/cpu/gemm/pair_gemm.h"

#include <algorithm>

#include <hwy/cache_control.h>

namespace lockstep::ops::cpu {
namespace {

constexpr GemmSizes kLargestTile = {2 * kPairRows, 6 * kPairColumns, 0};
// Rows that are read at a time, on their way to being paired.
constexpr int64_t kStripRows = 32;

float* AsFloats(Pair* pairs) { return reinterpret_cast<float*>(pairs); }

void Finish(const Block& sums, const PairGemm::Result& c, int64_t start, const float* bias) {
  if (c.data.dtype == DType::kBf16)
    return FinishSums(sums, bias, c.relu, c.data.As<Bf16>() + start, c.stride);
  FinishSums(sums, bias, c.relu, c.data.As<float>() + start, c.stride);
}

}  // namespace

void MatrixReader::operator()(int64_t matrix, Range rows, Range columns, Bf16* to,
                              int64_t to_stride) const {
  const int64_t bytes = StorageBytes(data.dtype, columns.size());
  const int64_t ahead = StorageBytes(data.dtype, 4 * stride);
  for (int64_t row = rows.begin; row < rows.end; ++row, to += to_stride) {
    const Numbers from = data.From(matrix * matrix_step + row * stride + columns.begin);
    // The processor's own prefetching does not follow short rows that lie far apart.
    for (int64_t i = 0; i < bytes; i += 64) hwy::Prefetch(from.As<char>() + ahead + i);
    if (data.dtype == DType::kBf16) {
      std::copy_n(from.As<Bf16>(), columns.size(), to);
    } else {
      ToBf16(from.As<float>(), to, columns.size());
    }
  }
}

struct PairGemm::Rooms {
  float* sums;
  Pair* a;
  Pair* b;
  Pair* strip;
  int64_t floats;
};

PairGemm::PairGemm(const PairEngine& engine, const PairShape& shape)
    : engine_(engine), shape_(shape) {
  const GemmSizes& n = shape.n;
  // Only the splits are part of the result, and they follow from the shape alone.
  const int64_t whole_tiles =
      shape.batch * CeilDiv(n.rows, kLargestTile.rows) * CeilDiv(n.columns, kLargestTile.columns);
  const int64_t wanted =
      std::clamp<int64_t>(n.depth / 2048, 1, CeilDiv(kEnoughTiles / 2, whole_tiles));
  split_depth_ = RoundUp(CeilDiv(n.depth, wanted), 32);
  splits_ = CeilDiv(n.depth, split_depth_);

  block_ = {EvenSize(n.rows, kLargestTile.rows, engine.row_unit),
            EvenSize(n.columns, kLargestTile.columns, kPairColumns),
            EvenSize(split_depth_, 2 * engine.layer, 32)};
  // A few large tiles leave threads idle at the end.
  if (splits_ * whole_tiles < 8) block_.columns = EvenSize(n.columns, 192, kPairColumns);
}

PairGemm::Rooms PairGemm::RoomsIn(float* scratch) const {
  const int64_t pairs = block_.depth / 2;
  const int64_t a = block_.rows * PaddedStride(block_.columns);
  const int64_t b = a + PaddedStride(block_.rows) * PaddedStride(pairs);
  const int64_t strip = b + block_.columns * pairs;
  const int64_t floats =
      strip + 2 * kStripRows * PaddedStride(std::max({block_.rows, block_.columns, pairs}));
  if (scratch == nullptr) return {.floats = floats};
  auto* words = reinterpret_cast<Pair*>(scratch);
  return {scratch, words + a, words + b, words + strip, floats};
}

int64_t PairGemm::scratch_floats() const { return RoomsIn(nullptr).floats; }

int64_t PairGemm::workspace_floats() const {
  return splits_ > 1 ? splits_ * shape_.batch * shape_.n.rows * shape_.n.columns : 0;
}

std::string PairGemm::layout() const {
  return absl::StrCat(shape_.batch, " of ", shape_.n.depth, " by ", shape_.n.columns,
                      shape_.b_depth_down ? " down" : " along");
}

void PairGemm::ReadAlong(BlockReader read, int64_t matrix, Range rows, Range depth, Pair* to,
                         int64_t stride) const {
  auto* halves = reinterpret_cast<Bf16*>(to);
  read(matrix, rows, depth, halves, 2 * stride);
  const int64_t lacking = 2 * PairsIn(depth.size()) - depth.size();
  for (int64_t row = 0; lacking > 0 && row < rows.size(); ++row)
    std::fill_n(halves + 2 * row * stride + depth.size(), lacking, 0);
}

void PairGemm::ReadDown(BlockReader read, int64_t matrix, Range depth, Range columns, int64_t width,
                        int64_t step, Pair* to, Pair* strip) const {
  auto* rows = reinterpret_cast<Bf16*>(strip);
  const int64_t stride = 2 * PaddedStride(CeilDiv(columns.size(), 2));
  const int64_t end = depth.begin + 2 * PairsIn(depth.size());
  for (int64_t first = depth.begin; first < end; first += kStripRows) {
    const int64_t count = std::min(kStripRows, end - first);
    const Range present = Overlap({first, first + count}, depth);
    read(matrix, present, columns, rows, stride);
    std::fill(rows + present.size() * stride, rows + count * stride, 0);
    for (int64_t row = 0; row < count; row += 2, to += width)
      Interleave(rows + row * stride, rows + (row + 1) * stride, columns.size(), width, step, to);
  }
}

void PairGemm::PackA(BlockReader read, int64_t matrix, Range rows, Range depth, const Rooms& rooms,
                     PairProblem& problem) const {
  problem.a = rooms.a;
  problem.row_step = PaddedStride(problem.depth);
  if (!shape_.a_depth_down) return ReadAlong(read, matrix, rows, depth, rooms.a, problem.row_step);

  const int64_t width = PaddedStride(rows.size());
  Pair* paired = rooms.strip + kStripRows * width;
  for (int64_t pair = 0; pair < problem.depth; pair += kStripRows / 2) {
    const int64_t first = depth.begin + 2 * pair;
    const Range part = {first, std::min(first + kStripRows, depth.end)};
    ReadDown(read, matrix, part, rows, width, 0, paired, rooms.strip);
    Transpose({AsFloats(paired), width, PairsIn(part.size()), rows.size()},
              AsFloats(rooms.a + pair), problem.row_step);
  }
}

void PairGemm::PackB(BlockReader read, int64_t matrix, Range columns, Range depth, Pair* panels,
                     int64_t panel_step, Pair* strip) const {
  const int64_t width = engine_.width;
  if (shape_.b_depth_down)
    return ReadDown(read, matrix, depth, columns, width, panel_step, panels, strip);
  const int64_t pairs = PairsIn(depth.size());
  for (int64_t first = columns.begin; first < columns.end; first += width, panels += panel_step) {
    const Range own = {first, std::min(first + width, columns.end)};
    ReadAlong(read, matrix, own, depth, strip, PaddedStride(pairs));
    Transpose({AsFloats(strip), PaddedStride(pairs), own.size(), pairs}, AsFloats(panels), width);
  }
}

void PairGemm::Pack(BlockReader b, Pair* packed, const Tiles& tiles) const {
  const GemmSizes& n = shape_.n;
  const int64_t across = CeilDiv(n.columns, block_.columns);
  const int64_t layers = CeilDiv(n.depth, block_.depth);
  tiles.ForEach(shape_.batch * across * layers, [&](int64_t tile, float* scratch) {
    const int64_t matrix = tile / layers / across;
    const Range columns = Piece(n.columns, block_.columns, tile / layers % across);
    const Range depth = Piece(n.depth, block_.depth, tile % layers);
    PackB(b, matrix, columns, depth,
          packed + matrix * MatrixPairs() + columns.begin * PairsIn(n.depth) +
              depth.begin / 2 * engine_.width,
          PairsIn(n.depth) * engine_.width, RoomsIn(scratch).strip);
  });
}

Block PairGemm::Sum(const Factors& factors, int64_t matrix, Range rows, Range columns, Range depth,
                    float* scratch) const {
  const Rooms rooms = RoomsIn(scratch);
  const int64_t all_pairs = PairsIn(shape_.n.depth);
  PairProblem problem = {.rows = rows.size(),
                         .columns = columns.size(),
                         .sums = rooms.sums,
                         .stride = PaddedStride(block_.columns)};
  for (int64_t first = depth.begin; first < depth.end; first += block_.depth) {
    const Range layer = {first, std::min(first + block_.depth, depth.end)};
    problem.depth = PairsIn(layer.size());
    problem.continues = first > depth.begin;
    if (factors.packed != nullptr) {
      problem.panel_step = all_pairs * engine_.width;
      problem.panels = factors.packed + matrix * MatrixPairs() + columns.begin * all_pairs +
                       first / 2 * engine_.width;
    } else {
      problem.panel_step = problem.depth * engine_.width;
      problem.panels = rooms.b;
      PackB(factors.b, matrix, columns, layer, rooms.b, problem.panel_step, rooms.strip);
    }
    PackA(factors.a, matrix, rows, layer, rooms, problem);
    engine_.multiply(problem);
  }
  return {rooms.sums, problem.stride, rows.size(), columns.size()};
}

void PairGemm::Run(const Factors& factors, const Result& c, float* workspace,
                   const Tiles& tiles) const {
  const GemmSizes& n = shape_.n;
  const int64_t down = CeilDiv(n.rows, block_.rows);
  const int64_t across = CeilDiv(n.columns, block_.columns);
  const int64_t blocks = shape_.batch * across * down;
  const int64_t size = shape_.batch * n.rows * n.columns;
  // Calls body(matrix, rows, columns, the block's place in a partial sum).
  const auto in_block = [&](int64_t block, const auto& body) {
    const int64_t matrix = block / down / across;
    const Range columns = Piece(n.columns, block_.columns, block / down % across);
    const Range rows = Piece(n.rows, block_.rows, block % down);
    body(matrix, rows, columns, (matrix * n.rows + rows.begin) * n.columns + columns.begin);
  };
  const auto finish = [&](const Block& sums, int64_t matrix, Range rows, Range columns) {
    Finish(sums, c, matrix * c.matrix_step + rows.begin * c.stride + columns.begin,
           c.bias != nullptr ? c.bias + matrix * n.columns + columns.begin : nullptr);
  };
  tiles.ForEach(splits_ * blocks, [&](int64_t tile, float* scratch) {
    in_block(tile % blocks, [&](int64_t matrix, Range rows, Range columns, int64_t place) {
      const int64_t split = tile / blocks;
      const Block sums =
          Sum(factors, matrix, rows, columns, Piece(n.depth, split_depth_, split), scratch);
      if (splits_ == 1) return finish(sums, matrix, rows, columns);
      FinishSums(sums, nullptr, false, workspace + split * size + place, n.columns);
    });
  });
  tiles.ForEach(splits_ > 1 ? blocks : 0, [&](int64_t block, float*) {
    in_block(block, [&](int64_t matrix, Range rows, Range columns, int64_t place) {
      float* total = workspace + place;
      for (int64_t split = 1; split < splits_; ++split)
        AddRows({total + split * size, n.columns, rows.size(), columns.size()}, total, n.columns);
      finish({total, n.columns, rows.size(), columns.size()}, matrix, rows, columns);
    });
  });
}

void GemmInPairs(const PairEngine& engine, const GemmSizes& n, Matrix a, Matrix b, GemmResult c,
                 float* scratch) {
  const PairGemm gemm(engine, {n, a.column_step != 1, b.column_step == 1});
  const MatrixReader left = {{a.data}, a.row_step * a.column_step};
  const MatrixReader right = {{b.data}, b.row_step * b.column_step};
  for (int64_t down = 0; down * gemm.block().rows < n.rows; ++down) {
    const Range rows = Piece(n.rows, gemm.block().rows, down);
    for (int64_t across = 0; across * gemm.block().columns < n.columns; ++across) {
      const Range columns = Piece(n.columns, gemm.block().columns, across);
      const Block sums = gemm.Sum({left, nullptr, right}, 0, rows, columns, {0, n.depth}, scratch);
      float* to = c.data + rows.begin * c.stride + columns.begin;
      c.add ? AddRows(sums, to, c.stride) : FinishSums(sums, nullptr, false, to, c.stride);
    }
  }
}

int64_t GemmInPairsScratchFloats(const PairEngine& engine) {
  const GemmSizes n = {8 * kLargestTile.rows, kLargestTile.columns, 2 * engine.layer};
  return PairGemm(engine, {n}).scratch_floats();
}

}  // namespace lockstep::ops::cpu
