#include "ops/cpu/nn/softmax.h"

#include <cfloat>

#include "ops/cpu/runtime/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/softmax.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/math-inl.h"
#include "ops/defs/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void SoftmaxRow(const float* x, float scale, const float* bias, float* y, int64_t count) {
  Vector largest = Splat(-INFINITY);
  const auto score = [=](auto chunk) HWY_ATTR {
    // What lies beyond the end adds nothing.
    const Vector shift =
        bias ? chunk.Load(bias, -INFINITY)
             : hn::IfThenZeroElse(hn::FirstN(Full(), chunk.count), Splat(-INFINITY));
    return hn::MulAdd(chunk.Load(x), Splat(scale), shift);
  };
  ForEachChunk(count, [&](auto chunk) HWY_ATTR { largest = hn::Max(largest, score(chunk)); });
  largest = hn::MaxOfLanes(Full(), largest);
  // A row that its bias masks entirely gets zeros.
  if (bias != nullptr) largest = hn::Max(largest, Splat(-FLT_MAX));
  RowSum sum;
  ForEachTerms(count, [&](auto chunk, int part) HWY_ATTR {
    const Vector weight = BoundedExp(hn::Sub(score(chunk), largest));
    sum.Add(part, weight);
    chunk.Store(weight, y);
  });
  const float total = sum.Total();
  const Vector share = Splat(total == 0 ? 0 : 1 / total);
  ForEachChunk(count, [&](auto chunk) HWY_ATTR { chunk.Store(hn::Mul(chunk.Load(y), share), y); });
}

void SoftmaxGradRow(const float* dy, const float* y, float* dx, int64_t count) {
  RowSum sum;
  ForEachTerms(count, [&](auto chunk, int part)
                          HWY_ATTR { sum.AddProducts(part, chunk.Load(dy), chunk.Load(y)); });
  const Vector mean = Splat(sum.Total());
  ForEachChunk(count, [&](auto chunk) HWY_ATTR {
    chunk.Store(hn::Mul(chunk.Load(y), hn::Sub(chunk.Load(dy), mean)), dx);
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
namespace {

// Calls row(operands, the row's start, its width).
template <class Row>
TiledKernel ByRows(const TensorType& type, Row row) {
  return {.run = [=, rows = type.rows(), width = type.shape.back()](const Operands& at,
                                                                    const Tiles& tiles) {
    tiles.ForEachPiece(rows, CeilDiv(kStreamingTile, width), [&](Range piece) {
      for (int64_t i = piece.begin; i < piece.end; ++i) row(at, i * width, width);
    });
  }};
}

}  // namespace

HWY_EXPORT(SoftmaxRow);
void SoftmaxRow(const float* x, float scale, const float* bias, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRow)(x, scale, bias, y, count);
}

HWY_EXPORT(SoftmaxGradRow);
void SoftmaxGradRow(const float* dy, const float* y, float* dx, int64_t count) {
  HWY_DYNAMIC_DISPATCH(SoftmaxGradRow)(dy, y, dx, count);
}

template <>
Built Build(const Softmax& /*op*/, const Signature& types) {
  return ByRows(types.inputs[0], [](const Operands& at, int64_t start, int64_t width) {
    SoftmaxRow(at.input(0) + start, 1, nullptr, at.output(0) + start, width);
  });
}

template <>
Built Build(const SoftmaxGrad& /*op*/, const Signature& types) {
  return ByRows(types.inputs[0], [](const Operands& at, int64_t start, int64_t width) {
    SoftmaxGradRow(at.input(0) + start, at.input(1) + start, at.output(0) + start, width);
  });
}

}  // namespace lockstep::ops::cpu
#endif
