#include "ops/cpu/nn/unary.h"

#include <algorithm>

#include "ops/cpu/runtime/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/unary.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/math-inl.h"
#include "ops/defs/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

using enum Function::Kind;

HWY_INLINE Vector Sigmoid(Vector x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), BoundedExp(hn::Neg(x))));
}

// Each falls back on its series where the general form would cancel.
HWY_INLINE Vector NearZero(Vector x, Vector series, Vector otherwise) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(0.125)), hn::Mul(x, series), otherwise);
}

HWY_INLINE Vector HyperbolicTangent(Vector x) {
  return NearZero(x, Polynomial(hn::Mul(x, x), 1, -1. / 3, 2. / 15, -17. / 315),
                  hn::MulSub(Sigmoid(hn::Add(x, x)), Splat(2), Splat(1)));
}

HWY_INLINE Vector ExpMinusOne(Vector x) {
  return NearZero(x, Polynomial(x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120),
                  hn::Sub(BoundedExp(x), Splat(1)));
}

// The normal density's exp(-x * x / 2).
HWY_INLINE Vector Gaussian(Vector x) { return BoundedExp(hn::Mul(hn::Mul(x, x), Splat(-0.5))); }

// The normal distribution, to 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
HWY_INLINE Vector Normal(Vector x, Vector bell) {
  const Vector t = hn::Div(Splat(1), hn::MulAdd(hn::Abs(x), Splat(0.2316419), Splat(1)));
  const Vector tail =
      hn::Mul(hn::Mul(hn::Mul(bell, Splat(kNormalPeak)), t),
              Polynomial(t, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429));
  return hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail));
}

HWY_INLINE Vector ErrorFunction(Vector x) {
  const Vector wider = hn::Mul(x, Splat(std::numbers::sqrt2));
  return NearZero(x,
                  hn::Mul(Splat(2 * std::numbers::inv_sqrtpi),
                          Polynomial(hn::Mul(x, x), 1, -1. / 3, 1. / 10, -1. / 42)),
                  hn::MulSub(Normal(wider, Gaussian(wider)), Splat(2), Splat(1)));
}

HWY_INLINE Vector GeluGate(Vector x) {
  return Sigmoid(
      hn::Mul(x, Polynomial(hn::Mul(x, x), 4 * kNormalPeak, 4 * kNormalPeak * kGeluCubic)));
}

HWY_INLINE Vector Raise(Vector x, float exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return hn::Mul(x, x);
  if (exponent == 3) return hn::Mul(hn::Mul(x, x), x);
  if (exponent == 0.5F) return hn::Sqrt(x);
  if (exponent == -0.5F) return hn::Div(Splat(1), hn::Sqrt(x));
  if (exponent == -1) return hn::Div(Splat(1), x);
  return VectorPower(x, Splat(exponent));
}

HWY_INLINE Vector Between(Vector x, Vector low, Vector high, Vector value) {
  return hn::IfThenElseZero(hn::And(hn::Gt(x, low), hn::Lt(x, high)), value);
}

template <Function::Kind kKind>
HWY_INLINE Vector Value(Vector x, float a, float b) {
  const auto negative = hn::Lt(x, Splat(0));
  switch (kKind) {
    case kIdentity:
      return x;
    case kAbs:
      return hn::Abs(x);
    case kAffine:
      return hn::MulAdd(x, Splat(a), Splat(b));
    case kClip:
      return Clip(x, Splat(a), Splat(b));
    case kElu:
      return hn::IfThenElse(negative, hn::Mul(Splat(a), ExpMinusOne(x)), x);
    case kErf:
      return ErrorFunction(x);
    case kExp:
      return Exponential(x);
    case kGelu:
      return hn::Mul(x, Normal(x, Gaussian(x)));
    case kGeluTanh:
      return hn::Mul(x, GeluGate(x));
    case kHardSigmoid:
      return Clip(hn::MulAdd(x, Splat(a), Splat(b)), Splat(0), Splat(1));
    // The product keeps a NaN, whatever Clamp makes of it.
    case kHardSwish:
      return hn::Mul(x, hn::Clamp(hn::MulAdd(x, Splat(1. / 6), Splat(0.5)), Splat(0), Splat(1)));
    case kLeakyRelu:
      return hn::IfThenElse(negative, hn::Mul(x, Splat(a)), x);
    case kLog:
      return Logarithm(x);
    case kPower:
      return Raise(x, a);
    case kRelu:
      return Rectify(x);
    case kSigmoid:
      return Sigmoid(x);
    case kSilu:
      return hn::Div(x, hn::Add(Splat(1), BoundedExp(hn::Neg(x))));
    case kSoftplus:
      return hn::Add(Rectify(x), LogOfOnePlus(BoundedExp(hn::Neg(hn::Abs(x)))));
    case kTanh:
      return HyperbolicTangent(x);
    case kCos:
      return Cosine(x);
    case kExpm1:
      return ExpMinusOne(x);
    case kFloor:
      return hn::Floor(x);
    case kLog1p:
      return LogOfOnePlus(x);
    case kSin:
      return Sine(x);
  }
}

template <Function::Kind kKind>
HWY_INLINE Vector Slope(Vector x, float a, float b) {
  const Vector one = Splat(1);
  const auto positive = hn::Gt(x, Splat(0));
  const Vector gate = kKind == kGeluTanh ? GeluGate(x) : Sigmoid(x);
  switch (kKind) {
    case kIdentity:
      return one;
    case kAbs:
      return hn::IfThenZeroElse(hn::Eq(x, Splat(0)), hn::CopySign(one, x));
    case kAffine:
      return Splat(a);
    case kClip:
      return Between(x, Splat(a), Splat(b), one);
    case kElu:
      return hn::IfThenElse(positive, one, hn::Mul(Splat(a), BoundedExp(x)));
    case kErf:
      return hn::Mul(Splat(2 * std::numbers::inv_sqrtpi), BoundedExp(hn::Neg(hn::Mul(x, x))));
    case kExp:
      return Exponential(x);
    case kGelu:
      return hn::MulAdd(hn::Mul(x, Splat(kNormalPeak)), Gaussian(x), Normal(x, Gaussian(x)));
    case kGeluTanh: {
      const Vector inner =
          Polynomial(hn::Mul(x, x), 4 * kNormalPeak, 12 * kNormalPeak * kGeluCubic);
      return hn::Mul(gate, hn::MulAdd(hn::Mul(x, inner), hn::Sub(one, gate), one));
    }
    case kHardSigmoid:
      return Between(hn::MulAdd(x, Splat(a), Splat(b)), Splat(0), one, Splat(a));
    case kHardSwish:
      return hn::IfThenElse(
          hn::Ge(x, Splat(3)), one,
          Between(x, Splat(-3), Splat(3), hn::MulAdd(x, Splat(1. / 3), Splat(0.5))));
    case kLeakyRelu:
      return hn::IfThenElse(positive, one, Splat(a));
    case kLog:
      return hn::Div(one, x);
    case kPower:
      return hn::Mul(Splat(a), Raise(x, a - 1));
    case kRelu:
      return hn::IfThenElseZero(positive, one);
    case kSigmoid:
      return hn::Mul(gate, hn::Sub(one, gate));
    case kSilu:
      return hn::Mul(gate, hn::MulAdd(x, hn::Sub(one, gate), one));
    case kSoftplus:
      return gate;
    case kTanh:
      return hn::NegMulAdd(HyperbolicTangent(x), HyperbolicTangent(x), one);
    case kCos:
      return hn::Neg(Sine(x));
    case kExpm1:
      return Exponential(x);
    case kFloor:
      return Splat(0);
    case kLog1p:
      return hn::Div(one, hn::Add(one, x));
    case kSin:
      return Cosine(x);
  }
}

// Over whole vectors. With dy it gives the gradient, and without it the value.
template <Function::Kind kKind>
void MapVectors(Function f, const float* dy, const float* x, float* y, int64_t count) {
  const Full d;
  if (dy == nullptr) {
    for (int64_t i = 0; i < count; i += kLanes)
      hn::StoreU(Value<kKind>(hn::LoadU(d, x + i), f.a, f.b), d, y + i);
    return;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::Mul(hn::LoadU(d, dy + i), Slope<kKind>(hn::LoadU(d, x + i), f.a, f.b)), d,
               y + i);
  }
}

template <size_t... kKinds>
constexpr auto MapsOf(std::index_sequence<kKinds...> /*kinds*/) {
  return std::array{MapVectors<static_cast<Function::Kind>(kKinds)>...};
}

void Map(Function f, const float* dy, const float* x, float* y, int64_t count) {
  static constexpr auto kMaps = MapsOf(std::make_index_sequence<static_cast<size_t>(kTanh) + 1>());
  const auto map = kMaps[static_cast<size_t>(f.kind)];
  const int64_t whole = count / kLanes * kLanes;
  map(f, dy, x, y, whole);
  if (whole == count) return;
  float tail[2][kLanes] = {};
  std::copy(x + whole, x + count, tail[0]);
  if (dy != nullptr) std::copy(dy + whole, dy + count, tail[1]);
  map(f, dy != nullptr ? tail[1] : nullptr, tail[0], tail[0], kLanes);
  std::copy_n(tail[0], count - whole, y + whole);
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(Map);

void Apply(Function function, const float* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Map)(function, nullptr, x, y, count);
}

void ApplySlope(Function function, const float* dy, const float* x, float* dx, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Map)(function, dy, x, dx, count);
}

template <>
Built Build(const Unary& op, const Signature& types) {
  return TiledKernel{
      .run = [op, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
        tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) {
          Apply(op.function, at.input(0) + piece.begin, at.output(0) + piece.begin, piece.size());
        });
      }};
}

template <>
Built Build(const UnaryGrad& op, const Signature& types) {
  return TiledKernel{
      .run = [op, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
        tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) {
          ApplySlope(op.function, at.input(0) + piece.begin, at.input(1) + piece.begin,
                     at.output(0) + piece.begin, piece.size());
        });
      }};
}

}  // namespace lockstep::ops::cpu
#endif
