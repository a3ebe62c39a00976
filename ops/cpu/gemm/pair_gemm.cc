#include "ops/cpu/gemm/pair_gemm.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <hwy/cache_control.h>

namespace lockstep::ops::cpu {
namespace {

constexpr GemmSizes kLargestTile = {2 * kPairRows, 6 * kPairColumns, 0};
constexpr GemmSizes kTallTile = {6 * kPairRows, 2 * kPairColumns, 0};
// Rows that are read at a time, on their way to being paired.
constexpr int64_t kStripRows = 32;

float* AsFloats(Pair* pairs) { return reinterpret_cast<float*>(pairs); }

int64_t StartOf(const PairGemm::Result& c, const PairGemm::Part& part) {
  return part.matrix * c.matrix_step + part.rows.begin * c.stride + part.columns.begin;
}

// `columns` is of a whole matrix.
void Finish(const Block& sums, const PairGemm::Result& c, const PairGemm::Part& part,
            int64_t columns) {
  const Numbers to = c.data.From(StartOf(c, part));
  const float* bias = c.bias ? c.bias + part.matrix * columns + part.columns.begin : nullptr;
  if (to.dtype == DType::kBf16) return FinishSums(sums, bias, c.relu, to.As<Bf16>(), c.stride);
  FinishSums(sums, bias, c.relu, to.As<float>(), c.stride);
}

}  // namespace

void MatrixReader::operator()(int64_t matrix, Range rows, Range columns, Bf16* to,
                              int64_t to_stride) const {
  const int64_t bytes = StorageBytes(data.dtype, columns.size());
  const int64_t ahead = StorageBytes(data.dtype, 4 * stride);
  for (int64_t row = rows.begin; row < rows.end; ++row, to += to_stride) {
    const Numbers from = At(matrix, row, columns.begin);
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

  const GemmSizes most = shape.tall ? kTallTile : kLargestTile;
  // Interleave reads whole vectors in place.
  const int64_t row_unit = std::lcm(engine.row_unit, shape.a_depth_down ? 16 : 1);
  block_ = {EvenSize(n.rows, most.rows, row_unit), EvenSize(n.columns, most.columns, kPairColumns),
            EvenSize(split_depth_, 2 * engine.layer, 32)};
  // A few large tiles leave threads idle at the end.
  if (splits_ * whole_tiles < 8 && !shape.tall)
    block_.columns = EvenSize(n.columns, 192, kPairColumns);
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

void PairGemm::ReadDown(const Factor& factor, int64_t matrix, Range depth, Range columns,
                        int64_t width, int64_t step, Pair* to, Pair* strip) const {
  auto* rows = reinterpret_cast<Bf16*>(strip);
  const int64_t stride = 2 * PaddedStride(CeilDiv(columns.size(), 2));
  const int64_t end = depth.begin + 2 * PairsIn(depth.size());
  int64_t first = depth.begin;
  if (const MatrixReader* plain = factor.plain; plain != nullptr && columns.size() % 16 == 0) {
    const int64_t count = depth.size() / 2 * 2;
    Interleave(plain->At(matrix, first, columns.begin), plain->stride, count, columns.size(), width,
               step, to);
    first += count;
    to += count / 2 * width;
  }
  for (; first < end; first += kStripRows, to += kStripRows / 2 * width) {
    const int64_t count = std::min(kStripRows, end - first);
    const Range present = Overlap({first, first + count}, depth);
    factor.read(matrix, present, columns, rows, stride);
    std::fill(rows + present.size() * stride, rows + count * stride, 0);
    Interleave({rows, DType::kBf16}, stride, count, columns.size(), width, step, to);
  }
}

void PairGemm::PackA(const Factor& factor, int64_t matrix, Range rows, Range depth,
                     const Rooms& rooms, PairProblem& problem) const {
  // Rows that lie whole pages apart would fall into the same cache sets.
  if (const MatrixReader* plain = factor.plain;
      plain != nullptr && plain->data.dtype == DType::kBf16 && !shape_.a_depth_down &&
      plain->stride % 32 == 0 && plain->stride % 2048 != 0 && depth.size() % 32 == 0 &&
      engine_.IsExactFor(rows.size(), kPairColumns)) {
    problem.a = plain->At(matrix, rows.begin, depth.begin).As<Pair>();
    problem.row_step = plain->stride / 2;
    return;
  }
  problem.a = rooms.a;
  problem.row_step = PaddedStride(problem.depth);
  if (!shape_.a_depth_down)
    return ReadAlong(factor.read, matrix, rows, depth, rooms.a, problem.row_step);

  const int64_t width = PaddedStride(rows.size());
  Pair* paired = rooms.strip + kStripRows * width;
  for (int64_t pair = 0; pair < problem.depth; pair += kStripRows / 2) {
    const int64_t first = depth.begin + 2 * pair;
    const Range part = {first, std::min(first + kStripRows, depth.end)};
    ReadDown(factor, matrix, part, rows, width, 0, paired, rooms.strip);
    Transpose({AsFloats(paired), width, PairsIn(part.size()), rows.size()},
              AsFloats(rooms.a + pair), problem.row_step);
  }
}

void PairGemm::PackB(const Factor& factor, int64_t matrix, Range columns, Range depth, Pair* panels,
                     int64_t panel_step, Pair* strip) const {
  const int64_t width = engine_.width;
  if (shape_.b_depth_down)
    return ReadDown(factor, matrix, depth, columns, width, panel_step, panels, strip);
  const int64_t pairs = PairsIn(depth.size());
  for (int64_t first = columns.begin; first < columns.end; first += width, panels += panel_step) {
    const Range own = {first, std::min(first + width, columns.end)};
    ReadAlong(factor.read, matrix, own, depth, strip, PaddedStride(pairs));
    Transpose({AsFloats(strip), PaddedStride(pairs), own.size(), pairs}, AsFloats(panels), width);
  }
}

void PairGemm::Pack(const Factor& b, Pair* packed, const Tiles& tiles) const {
  const GemmSizes& n = shape_.n;
  const int64_t across = CeilDiv(n.columns, block_.columns);
  const int64_t layers = CeilDiv(n.depth, block_.depth);
  tiles.ForEach(shape_.batch * across * layers, [&](int64_t tile, float* scratch) {
    const int64_t matrix = tile / layers / across;
    const Range columns = Piece(n.columns, block_.columns, tile / layers % across);
    const Range depth = Piece(n.depth, block_.depth, tile % layers);
    PackB(b, matrix, columns, depth, packed + PanelsStart({matrix, {}, columns, depth}),
          PairsIn(n.depth) * engine_.width, RoomsIn(scratch).strip);
  });
}

int64_t PairGemm::PanelsStart(const Part& layer) const {
  return layer.matrix * MatrixPairs() + layer.columns.begin * PairsIn(shape_.n.depth) +
         layer.depth.begin / 2 * engine_.width;
}

void PairGemm::Enqueue(const Factors& factors, const Part& layer, PrefetchQueue& queue) const {
  const auto add = [&](const MatrixReader* matrix, Range rows, Range columns, bool depth_down) {
    if (matrix == nullptr) return;
    if (depth_down) std::swap(rows, columns);
    queue.Add(matrix->At(layer.matrix, rows.begin, columns.begin), matrix->stride, rows.size(),
              columns.size());
  };
  add(factors.a.plain, layer.rows, layer.depth, shape_.a_depth_down);
  if (factors.packed == nullptr)
    return add(factors.b.plain, layer.columns, layer.depth, shape_.b_depth_down);
  // The product itself fetches each later panel during the one before.
  queue.Add({factors.packed + PanelsStart(layer)}, 0, 1,
            PairsIn(layer.depth.size()) * engine_.width);
}

Block PairGemm::Sum(const Factors& factors, const Part& part, const Part& next,
                    const Destination& to, float* scratch) const {
  const Rooms rooms = RoomsIn(scratch);
  const auto layer_of = [&](Part whole, int64_t first) {
    whole.depth = {first, std::min(first + block_.depth, whole.depth.end)};
    return whole;
  };
  PairProblem problem = {.rows = part.rows.size(),
                         .columns = part.columns.size(),
                         .sums = to.in_place ? to.data.As<float>() : rooms.sums,
                         .stride = to.in_place ? to.stride : PaddedStride(block_.columns)};
  for (int64_t first = part.depth.begin; first < part.depth.end; first += block_.depth) {
    const Part layer = layer_of(part, first);
    problem.depth = PairsIn(layer.depth.size());
    problem.continues = first > part.depth.begin;
    if (factors.packed != nullptr) {
      problem.panel_step = PairsIn(shape_.n.depth) * engine_.width;
      problem.panels = factors.packed + PanelsStart(layer);
    } else {
      problem.panel_step = problem.depth * engine_.width;
      problem.panels = rooms.b;
      PackB(factors.b, part.matrix, part.columns, layer.depth, rooms.b, problem.panel_step,
            rooms.strip);
    }
    PackA(factors.a, part.matrix, part.rows, layer.depth, rooms, problem);
    problem.upcoming = {};
    if (layer.depth.end < part.depth.end) {
      Enqueue(factors, layer_of(part, layer.depth.end), problem.upcoming);
    } else {
      if (to.data.data != nullptr && !to.in_place)
        problem.upcoming.Add(to.data, to.stride, problem.rows, problem.columns);
      if (next.rows.size() > 0)
        Enqueue(factors, layer_of(next, next.depth.begin), problem.upcoming);
    }
    engine_.multiply(problem);
  }
  return {problem.sums, problem.stride, problem.rows, problem.columns};
}

void PairGemm::Compute(const Factors& factors, const Part& part, const Part& next, const Result& c,
                       bool add, float* scratch) const {
  const Numbers start = c.data.From(StartOf(c, part));
  // Sums that take several layers would not stay in cache at every stride.
  const bool in_place = c.data.dtype == DType::kF32 && !add && c.bias == nullptr && !c.relu &&
                        part.depth.size() <= block_.depth &&
                        engine_.IsExactFor(part.rows.size(), part.columns.size());
  const Block sums = Sum(factors, part, next, {start, c.stride, in_place}, scratch);
  if (add) return AddRows(sums, start.As<float>(), c.stride);
  if (!in_place) Finish(sums, c, part, shape_.n.columns);
}

void PairGemm::Run(const Factors& factors, const Result& c, float* workspace,
                   const Tiles& tiles) const {
  const GemmSizes& n = shape_.n;
  const int64_t down = CeilDiv(n.rows, block_.rows);
  const int64_t across = CeilDiv(n.columns, block_.columns);
  const int64_t blocks = shape_.batch * across * down;
  const int64_t size = shape_.batch * n.rows * n.columns;
  const auto part_of = [&](int64_t tile) -> Part {
    if (tile == splits_ * blocks) return {};
    return {tile % blocks / down / across, Piece(n.rows, block_.rows, tile % down),
            Piece(n.columns, block_.columns, tile / down % across),
            Piece(n.depth, split_depth_, tile / blocks)};
  };
  const auto partial = [&](int64_t split) {
    return Result{{workspace + split * size}, n.columns, n.rows * n.columns};
  };
  // A thread mostly takes tiles in turn.
  tiles.ForEach(splits_ * blocks, [&](int64_t tile, float* scratch) {
    Compute(factors, part_of(tile), part_of(tile + 1), splits_ == 1 ? c : partial(tile / blocks),
            /*add=*/false, scratch);
  });
  tiles.ForEach(splits_ > 1 ? blocks : 0, [&](int64_t block, float*) {
    const Part part = part_of(block);
    float* total = workspace + StartOf(partial(0), part);
    const Block sums = {total, n.columns, part.rows.size(), part.columns.size()};
    for (int64_t split = 1; split < splits_; ++split)
      AddRows({total + split * size, n.columns, sums.rows, sums.columns}, total, n.columns);
    Finish(sums, c, part, n.columns);
  });
}

void GemmInPairs(const PairEngine& engine, const GemmSizes& n, AnyMatrix a, AnyMatrix b,
                 GemmResult c, float* scratch) {
  // Such an A needs no rounding and no transposing.
  const bool tall = a.data.dtype == DType::kBf16 && a.column_step == 1;
  const PairGemm gemm(engine, {n, a.column_step != 1, b.column_step == 1, 1, tall});
  const MatrixReader left = {a.data, a.row_step * a.column_step};
  const MatrixReader right = {b.data, b.row_step * b.column_step};
  const int64_t across = CeilDiv(n.columns, gemm.block().columns);
  const int64_t blocks = CeilDiv(n.rows, gemm.block().rows) * across;
  const auto part_of = [&](int64_t block) -> PairGemm::Part {
    if (block == blocks) return {};
    return {0,
            Piece(n.rows, gemm.block().rows, block / across),
            Piece(n.columns, gemm.block().columns, block % across),
            {0, n.depth}};
  };
  for (int64_t block = 0; block < blocks; ++block) {
    gemm.Compute({left, nullptr, right}, part_of(block), part_of(block + 1), {{c.data}, c.stride},
                 c.add, scratch);
  }
}

int64_t GemmInPairsScratchFloats(const PairEngine& engine) {
  const auto floats = [&](GemmSizes tile, bool tall) {
    const GemmSizes n = {8 * tile.rows, tile.columns, 2 * engine.layer};
    return PairGemm(engine, {.n = n, .tall = tall}).scratch_floats();
  };
  return std::max(floats(kLargestTile, false), floats(kTallTile, true));
}

}  // namespace lockstep::ops::cpu
