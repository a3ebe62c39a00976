#include <algorithm>
#include <type_traits>

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/broadcast.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/math-inl.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/strided_copy.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

using enum Arithmetic;

template <Arithmetic kKind>
HWY_INLINE Vector Combine(Vector a, Vector b) {
  switch (kKind) {
    case kAdd:
      return hn::Add(a, b);
    case kSubtract:
      return hn::Sub(a, b);
    case kMultiply:
      return hn::Mul(a, b);
    case kDivide:
      return hn::Div(a, b);
    case kMaximum:
      return Larger(a, b);
    case kMinimum:
      return hn::Neg(Larger(hn::Neg(a), hn::Neg(b)));
    case kPower:
      return VectorPower(a, b);
    case kLess:
      return hn::IfThenElseZero(hn::Lt(a, b), Splat(1));
    case kEqual:
      return hn::IfThenElseZero(hn::Eq(a, b), Splat(1));
    case kKeep:
      return hn::IfThenZeroElse(hn::Eq(b, Splat(0)), a);
  }
}

template <Arithmetic kKind>
void CombinePiece(const Loops& loops, Range piece, const Operands& at) {
  const float* const a = at.input(0);
  const float* const b = at.input(1);
  float* const y = at.output(0);
  const Loop inner = loops.back();
  ForEachRun(loops, piece, [=](const Run run) HWY_ATTR {
    const Vector only_a = Splat(a[run.first]);
    const Vector only_b = Splat(b[run.second]);
    ForEachChunk(run.count, [&](auto chunk) HWY_ATTR {
      chunk.Store(Combine<kKind>(inner.first == 0 ? only_a : chunk.Load(a + run.first),
                                 inner.second == 0 ? only_b : chunk.Load(b + run.second)),
                  y + run.index);
    });
  });
}

template <size_t... kKinds>
constexpr auto CombinersOf(std::index_sequence<kKinds...> /*kinds*/) {
  return std::array{CombinePiece<static_cast<Arithmetic>(kKinds)>...};
}

TiledKernel BuildBinary(const Binary& op, const Signature& types) {
  const auto combine = CombinersOf(
      std::make_index_sequence<static_cast<size_t>(kKeep) + 1>())[static_cast<size_t>(op.kind)];
  const Loops loops =
      BroadcastLoops(types.outputs[0].shape, types.inputs[0].shape, types.inputs[1].shape);
  return {.run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(Iterations(loops), kStreamingTile,
                       [&](Range piece) { combine(loops, piece, at); });
  }};
}

// Some terms of some neighbouring results.
template <class T>
struct Terms {
  const T* x;
  const T* factor;
  int64_t count;
  int64_t stride;
  int64_t columns;
};

template <bool kLargest, class T>
HWY_INLINE Vector Include(Vector sum, const Terms<T>& terms, auto chunk, int64_t offset) {
  if constexpr (kLargest) return Larger(sum, chunk.Load(terms.x + offset, -INFINITY));
  const Vector term = chunk.Load(terms.x + offset);
  return terms.factor ? hn::MulAdd(term, chunk.Load(terms.factor + offset), sum)
                      : hn::Add(sum, term);
}

float LargestOfRow(const Terms<float>& terms) {
  Vector largest = Splat(-INFINITY);
  ForEachChunk(terms.count,
               [&](auto chunk) HWY_ATTR { largest = Include<true>(largest, terms, chunk, 0); });
  // Which of two zeros wins would depend on the lanes.
  return hn::AllFalse(Full(), hn::IsNaN(largest)) ? hn::ReduceMax(Full(), largest) + 0.0F : NAN;
}

template <class T>
float SumOfRow(const Terms<T>& terms) {
  RowSum sum;
  ForEachTerms(terms.count, [&](auto chunk, int part) HWY_ATTR {
    if (terms.factor == nullptr) return sum.Add(part, chunk.Load(terms.x));
    sum.AddProducts(part, chunk.Load(terms.x), chunk.Load(terms.factor));
  });
  return sum.Total();
}

template <bool kLargest, class T>
void ReduceTerms(const Terms<T> terms, float scale, float* results) {
  constexpr float kStart = kLargest ? -INFINITY : 0;
  if (terms.stride == 1) {
    if constexpr (kLargest) {
      *results = LargestOfRow(terms);
    } else {
      *results = scale * SumOfRow(terms);
    }
    return;
  }
  std::fill_n(results, terms.columns, kStart);
  // The lines that one vector has touched are still cached for the next.
  constexpr int64_t kStrip = 8;
  for (int64_t first = 0; first < terms.count; first += kStrip) {
    const int64_t end = std::min(first + kStrip, terms.count);
    ForEachChunk(terms.columns, [&](auto chunk) HWY_ATTR {
      Vector sum = Splat(kStart);
      for (int64_t i = first; i < end; ++i)
        sum = Include<kLargest>(sum, terms, chunk, i * terms.stride);
      sum = Combine<kLargest ? kMaximum : kAdd>(chunk.Load(results), sum);
      chunk.Store(end == terms.count ? hn::Mul(sum, Splat(scale)) : sum, results);
    });
  }
}

// A sum's terms may be in bf16.
TiledKernel BuildReduce(const Reduce& op, const Signature& types) {
  const Reduce::Sizes n = op.SizesFor(types.inputs[0]);
  const auto reduce = [largest = op.largest]<class T>(Terms<T> terms, float scale, float* y) {
    if constexpr (std::is_same_v<T, float>) {
      if (largest) return ReduceTerms<true>(terms, scale, y);
    }
    ReduceTerms<false>(terms, scale, y);
  };
  constexpr int64_t kColumns = 2048;
  const int64_t blocks = CeilDiv(n.inner, kColumns);
  const int64_t columns = std::min(n.inner, kColumns);
  // Few long sums are cut into parts.
  const int64_t parts =
      std::clamp<int64_t>(n.terms / std::max<int64_t>(16, kStreamingTile / columns), 1,
                          CeilDiv(kEnoughTiles / 2, n.outer * blocks));
  const auto pass = [=]<class T>(const T* x, const std::type_identity_t<T>* factor, int64_t terms,
                                 int64_t cuts, float scale, float* y, const Tiles& tiles) {
    tiles.ForEachPiece(
        n.outer * cuts * blocks, CeilDiv(kStreamingTile * cuts, terms * columns), [&](Range piece) {
          for (int64_t i = piece.begin; i < piece.end; ++i) {
            const Range own = EvenPart(terms, cuts, i / blocks % cuts);
            const Range block = Piece(n.inner, kColumns, i % blocks);
            const int64_t start = (i / blocks / cuts * terms + own.begin) * n.inner + block.begin;
            reduce(Terms<T>{x + start, factor ? factor + start : nullptr, own.size(), n.inner,
                            block.size()},
                   scale, y + i / blocks * n.inner + block.begin);
          }
        });
  };
  return ForStorage(types, [&]<class T>(T) -> TiledKernel {
    const auto run = [=](const Operands& at, const Tiles& tiles) {
      const T* factor = at.input<T>(1);
      if (parts == 1)
        return pass(at.input<T>(0), factor, n.terms, 1, op.scale, at.output(0), tiles);
      pass(at.input<T>(0), factor, n.terms, parts, 1, at.workspace.As<float>(), tiles);
      pass(at.workspace.As<const float>(), nullptr, parts, 1, op.scale, at.output(0), tiles);
    };
    return {.workspace_floats = parts > 1 ? n.outer * parts * n.inner : 0, .run = run};
  });
}

TiledKernel BuildSparseMatMul(const SparseMatMul& op, const Signature& types) {
  const int64_t inner = types.inputs[0][2];
  return {
      .run = [=, rows = types.outputs[0].rows()](const Operands& at, const Tiles& tiles) HWY_ATTR {
        const SparseMatrix& matrix = *op.matrix;
        tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, inner), [&](Range piece) HWY_ATTR {
          for (int64_t row = piece.begin; row < piece.end; ++row) {
            const int32_t* start = &matrix.starts[row % matrix.targets()];
            const std::span terms = std::span(matrix.terms).subspan(start[0], start[1] - start[0]);
            const float* x = at.input(0) + row / matrix.targets() * matrix.sources * inner;
            float* y = at.output(0) + row * inner;
            ForEachChunk(inner, [=](auto chunk) HWY_ATTR {
              Vector sum = Splat(0);
              for (const auto [source, weight] : terms)
                sum = hn::MulAdd(chunk.Load(x + source * inner), Splat(weight), sum);
              chunk.Store(sum, y);
            });
          }
        });
      }};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildBinary);
template <>
Built Build(const Binary& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildBinary)(op, types);
}

HWY_EXPORT(BuildReduce);
template <>
Built Build(const Reduce& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildReduce)(op, types);
}

HWY_EXPORT(BuildSparseMatMul);
template <>
Built Build(const SparseMatMul& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildSparseMatMul)(op, types);
}

}  // namespace lockstep::ops::cpu
#endif
