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

HWY_INLINE float MeanOf(Vector sums, int64_t count) {
  return hn::ReduceSum(Full(), sums) / static_cast<float>(count);
}

void NormaliseRow(const Operands& at, int64_t row, int64_t width, float epsilon) {
  const float* x = at.input(0) + row * width;
  const float* scale = at.input(1);
  const float* shift = at.input(2);
  float* y = at.output(0) + row * width;
  Vector sum = All(0);
  ForEachChunk(width, [&](auto chunk) HWY_ATTR { sum = hn::Add(sum, chunk.Load(x)); });
  const float mean = MeanOf(sum, width);
  Vector squares = All(0);
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    const Vector centred = hn::Sub(chunk.Load(x, mean), All(mean));
    squares = hn::MulAdd(centred, centred, squares);
  });
  const float inverse_deviation = 1 / std::sqrt(MeanOf(squares, width) + epsilon);
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    const Vector plain = hn::Mul(hn::Sub(chunk.Load(x), All(mean)), All(inverse_deviation));
    chunk.Store(scale ? hn::MulAdd(plain, chunk.Load(scale), chunk.Load(shift)) : plain, y);
  });
  at.output(1)[2 * row] = mean;
  at.output(1)[2 * row + 1] = inverse_deviation;
}

// If there is a scale, adds the row's share of dscale and then of dshift to `sums`.
void DifferentiateRow(const Operands& at, int64_t row, int64_t width, float* sums) {
  const float* dy = at.input(0) + row * width;
  const float* x = at.input(1) + row * width;
  const float* scale = at.input(3);
  const Vector mean = All(at.input(2)[2 * row]);
  const Vector inverse_deviation = All(at.input(2)[2 * row + 1]);
  const auto normalised = [=](auto chunk) HWY_ATTR {
    return hn::Mul(hn::Sub(chunk.Load(x), mean), inverse_deviation);
  };
  const auto scaled = [=](auto chunk) HWY_ATTR {
    return scale ? hn::Mul(chunk.Load(dy), chunk.Load(scale)) : chunk.Load(dy);
  };
  Vector plain = All(0);
  Vector product = All(0);
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    plain = hn::Add(plain, scaled(chunk));
    product = hn::MulAdd(scaled(chunk), normalised(chunk), product);
    if (scale == nullptr) return;
    chunk.Store(hn::MulAdd(chunk.Load(dy), normalised(chunk), chunk.Load(sums)), sums);
    chunk.Store(hn::Add(chunk.Load(dy), chunk.Load(sums + width)), sums + width);
  });
  plain = All(MeanOf(plain, width));
  product = All(MeanOf(product, width));
  float* dx = at.output(0) + row * width;
  ForEachChunk(width, [&](auto chunk) HWY_ATTR {
    chunk.Store(hn::Mul(inverse_deviation,
                        hn::NegMulAdd(normalised(chunk), product, hn::Sub(scaled(chunk), plain))),
                dx);
  });
}

TiledKernel BuildForward(const LayerNorm& op, const Signature& types) {
  return {.run = [op, rows = types.inputs[0].rows(), width = types.inputs[0].shape.back()](
                     const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, width), [&](Range piece) {
      for (int64_t row = piece.begin; row < piece.end; ++row)
        NormaliseRow(at, row, width, op.epsilon);
    });
  }};
}

TiledKernel BuildBackward(const LayerNormGrad& /*op*/, const Signature& types) {
  const int64_t rows = types.inputs[0].rows();
  const int64_t width = types.inputs[0].shape.back();
  const int64_t parts = std::min({rows, kEnoughTiles, CeilDiv(rows * width, kStreamingTile)});
  const int64_t part_size = types.outputs.size() > 1 ? 2 * width : 0;
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* sums = at.workspace.As<float>();
    tiles.ForEach(parts, [&](int64_t part, float*) {
      std::fill_n(sums + part * part_size, part_size, 0);
      const Range own = EvenPart(rows, parts, part);
      for (int64_t row = own.begin; row < own.end; ++row)
        DifferentiateRow(at, row, width, sums + part * part_size);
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
