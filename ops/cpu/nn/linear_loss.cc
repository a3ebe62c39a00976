#include "ops/cpu/nn/linear_loss.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ops/cpu/gemm/narrow_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/linear_loss.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// Returns the row's loss. If a type is given, the logits' gradient times `scale` takes their place.
float ScoreRow(float* logits, int64_t classes, int32_t label, float scale,
               std::optional<DType> gradient) {
  Vector largest = Splat(-INFINITY);
  ForEachChunk(classes, [&](auto chunk) HWY_ATTR {
    largest = hn::Max(largest, chunk.Load(logits, -INFINITY));
  });
  largest = hn::MaxOfLanes(Full(), largest);
  const float own = logits[label] - hn::GetLane(largest);
  RowSum sums;
  ForEachTerms(classes, [&](auto chunk, int part) HWY_ATTR {
    const Vector exponential = BoundedExp(hn::Sub(chunk.Load(logits, -INFINITY), largest));
    sums.Add(part, exponential);
    chunk.Store(exponential, logits);
  });
  const float sum = sums.Total();
  if (gradient) {
    logits[label] -= sum;
    const Vector share = Splat(scale / sum);
    const auto scaled = [&](auto chunk) HWY_ATTR { return hn::Mul(chunk.Load(logits), share); };
    *gradient == DType::kBf16 ? WriteRow(reinterpret_cast<Bf16*>(logits), classes, scaled)
                              : WriteRow(logits, classes, scaled);
  }
  return hn::GetLane(Logarithm(Splat(sum))) - own;
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(ScoreRow);

namespace {

// Each chunk passes over the weight once for each product, and its logits are whole.
constexpr int64_t kMaxRows = 512;

// Takes the rows that have a label, a chunk at a time.
class LinearLoss {
 public:
  LinearLoss(const LinearCrossEntropy& op, const Signature& types, const Multiplier& multiply)
      : gradients_(op.gradients),
        rows_(types.inputs[0][0]),
        features_(types.inputs[1][1]),
        classes_(types.inputs[1][0]),
        stride_(PaddedStride(classes_)),
        most_rows_(std::min(rows_, kMaxRows)),
        slabs_(std::min<int64_t>(kEnoughTiles / 4, CeilDiv(classes_, kLargestBlock.depth))),
        stored_(types.inputs[1].dtype),
        factors_(multiply.pairs ? DType::kBf16 : DType::kF32),
        multiply_(multiply) {}

  // The multiplier's, and then room for a block of a narrow weight.
  int64_t scratch_floats() const {
    const int64_t block = kLargestBlock.columns * std::max(features_, CeilDiv(classes_, slabs_));
    return RoundUpToCacheLine(multiply_.scratch_floats()) + (widens_weight() ? block : 0);
  }

  int64_t workspace_floats() const {
    return 2 * RoundUpToCacheLine(rows_) + (1 + slabs_) * chunk_floats() + most_rows_ * stride_;
  }

  void operator()(const Operands& at, const Tiles& tiles) const {
    auto* labelled = at.workspace.As<int32_t>();
    float* losses = at.workspace.As<float>() + RoundUpToCacheLine(rows_);
    int64_t count = 0;
    for (int32_t row = 0; row < rows_; ++row) {
      if (const int32_t label = at.input<int32_t>(2)[row]; 0 <= label && label < classes_) {
        labelled[count++] = row;
      } else if (gradients_ > 0) {
        std::fill_n(at.output(1) + row * features_, features_, 0);
      }
    }
    if (count == 0 && gradients_ > 1) std::fill_n(at.output(2), classes_ * features_, 0);
    float* x = losses + RoundUpToCacheLine(rows_);
    float* logits = x + (1 + slabs_) * chunk_floats();
    for (int64_t chunks = CeilDiv(count, most_rows_), i = 0; i < chunks; ++i) {
      const Range own = EvenPart(count, chunks, i);
      const Chunk chunk = {std::span(labelled + own.begin, own.size()), x, logits};
      Score(chunk, losses + own.begin, at, tiles);
      if (gradients_ > 0) Differentiate(chunk, /*adds=*/i > 0, at, tiles);
    }
    *at.output(0) = static_cast<float>(std::accumulate(losses, losses + count, 0.0) * *at.input(3));
  }

 private:
  struct Chunk {
    std::span<const int32_t> rows;
    // Those rows as factors, and after them each slab's share of their gradient.
    float* x;
    float* logits;
  };

  int64_t chunk_floats() const { return RoundUpToCacheLine(most_rows_ * features_); }

  bool widens_weight() const { return IsNarrow(stored_) && stored_ != factors_; }

  // The logits' gradient from that class on. Its rows start where theirs did.
  AnyMatrix GradientOf(const Chunk& chunk, int64_t first) const {
    return {Numbers{chunk.logits, factors_}.From(first), 4 * stride_ / StorageBytes(factors_, 1)};
  }

  AnyMatrix WeightBlock(const Operands& at, Range classes, Range features, float* scratch) const {
    if (!widens_weight()) {
      return {Numbers{at.input(1), stored_}.From(classes.begin * features_ + features.begin),
              features_};
    }
    const Block block = NarrowMatrix{{at.input(1), stored_}, features_}.Read(
        classes, features, scratch + RoundUpToCacheLine(multiply_.scratch_floats()));
    return Matrix{block.data, block.stride};
  }

  void Score(const Chunk& chunk, float* losses, const Operands& at, const Tiles& tiles) const {
    const int64_t rows = std::ssize(chunk.rows);
    for (int64_t i = 0; i < rows; ++i) {
      const float* row = at.input(0) + chunk.rows[i] * features_;
      if (factors_ == DType::kBf16) {
        ToBf16(row, reinterpret_cast<Bf16*>(chunk.x) + i * features_, features_);
      } else {
        std::copy_n(row, features_, chunk.x + i * features_);
      }
    }
    tiles.ForEach(CeilDiv(classes_, kLargestBlock.columns), [&](int64_t tile, float* scratch) {
      const Range classes = Piece(classes_, kLargestBlock.columns, tile);
      multiply_({rows, classes.size(), features_}, {{chunk.x, factors_}, features_},
                WeightBlock(at, classes, {0, features_}, scratch).Transposed(),
                {chunk.logits + classes.begin, stride_}, scratch);
    });
    tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, classes_), [&](Range piece) {
      for (int64_t i = piece.begin; i < piece.end; ++i) {
        losses[i] = HWY_DYNAMIC_DISPATCH(ScoreRow)(
            chunk.logits + i * stride_, classes_, at.input<int32_t>(2)[chunk.rows[i]], *at.input(3),
            gradients_ > 0 ? std::optional(factors_) : std::nullopt);
      }
    });
  }

  void Differentiate(const Chunk& chunk, bool adds, const Operands& at, const Tiles& tiles) const {
    const int64_t rows = std::ssize(chunk.rows);
    float* shares = chunk.x + chunk_floats();
    const int64_t across = CeilDiv(features_, kLargestBlock.columns);
    const int64_t width = EvenSize(features_, kLargestBlock.columns, 64);
    tiles.ForEach(slabs_ * across, [&](int64_t tile, float* scratch) {
      const Range classes = EvenPart(classes_, slabs_, tile / across);
      const Range columns = Piece(features_, width, tile % across);
      multiply_({rows, columns.size(), classes.size()}, GradientOf(chunk, classes.begin),
                WeightBlock(at, classes, columns, scratch),
                {shares + tile / across * chunk_floats() + columns.begin, features_}, scratch);
    });
    tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, features_), [&](Range piece) {
      for (int64_t i = piece.begin; i < piece.end; ++i) {
        float* dx = at.output(1) + chunk.rows[i] * features_;
        std::fill_n(dx, features_, 0);
        AddRows({shares + i * features_, chunk_floats(), slabs_, features_}, dx, 0);
      }
    });
    // Each tile packs the chunk again, so it takes many classes.
    constexpr int64_t kClasses = 8 * kLargestBlock.rows;
    tiles.ForEach(
        gradients_ > 1 ? CeilDiv(classes_, kClasses) : 0, [&](int64_t tile, float* scratch) {
          const Range classes = Piece(classes_, kClasses, tile);
          multiply_({classes.size(), features_, rows},
                    GradientOf(chunk, classes.begin).Transposed(), {{chunk.x, factors_}, features_},
                    {at.output(2) + classes.begin * features_, features_, nullptr, adds}, scratch);
        });
  }

  int gradients_;
  int64_t rows_;
  int64_t features_;
  int64_t classes_;
  // Of the logits.
  int64_t stride_;
  int64_t most_rows_;
  // The input's gradient is the sum of those through this many slabs of classes.
  int64_t slabs_;
  DType stored_;
  // Of the rows and the logits' gradient, which several products read.
  DType factors_;
  Multiplier multiply_;
};

}  // namespace

TiledKernel LinearLossWith(const LinearCrossEntropy& op, const Signature& types,
                           const Multiplier& multiply) {
  const LinearLoss loss(op, types, multiply);
  return {loss.workspace_floats(), loss.scratch_floats(), loss};
}

template <>
Built Build(const LinearCrossEntropy& op, const Signature& types) {
  return LinearLossWith(op, types, {});
}

}  // namespace lockstep::ops::cpu
#endif
