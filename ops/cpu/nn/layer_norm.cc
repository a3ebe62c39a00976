#include <algorithm>
#include <cmath>

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/layer_norm.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"
#include "ops/defs/layer_norm.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float MeanOf(const RowSum& sum, int64_t count) {
  return sum.Total() / static_cast<float>(count);
}

template <class T>
void NormaliseRow(const Operands& at, int64_t row, int64_t width, const LayerNorm& op) {
  const T* x = at.input<T>(0) + row * width;
  const float* scale = at.input(1);
  const float* shift = at.input(2);
  T* y = at.output<T>(0) + row * width;
  RowSum sum;
  ForEachTerms(op.centred ? width : 0,
               [&](auto chunk, int part) HWY_ATTR { sum.Add(part, chunk.Load(x)); });
  const float mean = MeanOf(sum, width);
  RowSum squares;
  ForEachTerms(width, [&](auto chunk, int part) HWY_ATTR {
    const Vector centred = chunk.Within(hn::Sub(chunk.Load(x), Splat(mean)));
    squares.AddProducts(part, centred, centred);
  });
  const float inv_std = 1 / std::sqrt(MeanOf(squares, width) + op.epsilon);
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    const Vector plain = hn::Mul(hn::Sub(chunk.Load(x), Splat(mean)), Splat(inv_std));
    chunk.Store(scale ? hn::MulAdd(plain, chunk.Load(scale), chunk.Load(shift)) : plain, y);
  });
  at.output(1)[2 * row] = mean;
  at.output(1)[2 * row + 1] = inv_std;
}

// If there is a scale, adds the row's share of dscale and then of dshift to `sums`.
template <class T>
void DifferentiateRow(const Operands& at, int64_t row, int64_t width, bool centred, float* sums) {
  const T* dy = at.input<T>(0) + row * width;
  const T* x = at.input<T>(1) + row * width;
  const float* scale = at.input(3);
  const Vector mean = Splat(at.input(2)[2 * row]);
  const Vector inv_std = Splat(at.input(2)[2 * row + 1]);
  const auto normalised = [=](auto chunk)
                              HWY_ATTR { return hn::Mul(hn::Sub(chunk.Load(x), mean), inv_std); };
  const auto scaled = [=](auto chunk) HWY_ATTR {
    return scale ? hn::Mul(chunk.Load(dy), chunk.Load(scale)) : chunk.Load(dy);
  };
  RowSum plains;
  RowSum products;
  ForEachTerms(width, [&](auto chunk, int part) HWY_ATTR {
    plains.Add(part, scaled(chunk));
    products.AddProducts(part, scaled(chunk), chunk.Within(normalised(chunk)));
    if (scale == nullptr) return;
    chunk.Store(hn::MulAdd(chunk.Load(dy), normalised(chunk), chunk.Load(sums)), sums);
    chunk.Store(hn::Add(chunk.Load(dy), chunk.Load(sums + width)), sums + width);
  });
  const Vector plain = Splat(centred ? MeanOf(plains, width) : 0);
  const Vector product = Splat(MeanOf(products, width));
  T* dx = at.output<T>(0) + row * width;
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    chunk.Store(
        hn::Mul(inv_std, hn::NegMulAdd(normalised(chunk), product, hn::Sub(scaled(chunk), plain))),
        dx);
  });
}

TiledKernel BuildForward(const LayerNorm& op, const Signature& types) {
  const auto normalise =
      types.inputs[0].dtype == DType::kBf16 ? NormaliseRow<Bf16> : NormaliseRow<float>;
  return {.run = [=, rows = types.inputs[0].rows(), width = types.inputs[0].shape.back()](
                     const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, width), [&](Range piece) {
      for (int64_t row = piece.begin; row < piece.end; ++row) normalise(at, row, width, op);
    });
  }};
}

TiledKernel BuildBackward(const LayerNormGrad& op, const Signature& types) {
  const int64_t rows = types.inputs[0].rows();
  const int64_t width = types.inputs[0].shape.back();
  const int64_t parts = std::min({rows, kEnoughTiles, CeilDiv(rows * width, kStreamingTile)});
  const int64_t part_size = types.outputs.size() > 1 ? 2 * width : 0;
  const auto differentiate =
      types.inputs[0].dtype == DType::kBf16 ? DifferentiateRow<Bf16> : DifferentiateRow<float>;
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* sums = at.workspace.As<float>();
    tiles.ForEach(parts, [&](int64_t part, float*) {
      std::fill_n(sums + part * part_size, part_size, 0);
      const Range own = EvenPart(rows, parts, part);
      for (int64_t row = own.begin; row < own.end; ++row)
        differentiate(at, row, width, op.centred, sums + part * part_size);
    });
    if (part_size == 0) return;
    AddRows({sums + part_size, part_size, parts - 1, part_size}, sums, 0);
    std::copy_n(sums, width, at.output(1));
    std::copy_n(sums + width, width, at.output(2));
  };
  return {.workspace_floats = parts * part_size, .run = run};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildForward);
template <>
Built Build(const LayerNorm& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildForward)(op, types);
}

HWY_EXPORT(BuildBackward);
template <>
Built Build(const LayerNormGrad& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildBackward)(op, types);
}

}  // namespace lockstep::ops::cpu
#endif
