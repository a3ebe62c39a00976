// Functions of vectors that keep a NaN. They are made of correctly rounded operations alone, and so
// give the same bits on every processor.

// Included once for each instruction set, so the guard toggles.
#if defined(LOCKSTEP_OPS_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_MATH_INL_H_
#undef LOCKSTEP_OPS_CPU_MATH_INL_H_
#else
#define LOCKSTEP_OPS_CPU_MATH_INL_H_
#endif

#include <cmath>
#include <numbers>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

HWY_INLINE Vector Clip(Vector x, Vector low, Vector high) {
  x = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}

HWY_INLINE Vector Larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(b)), b, a);
}

// The constant term comes first.
template <class... Rest>
HWY_INLINE Vector Polynomial(Vector x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(first));
  }
}

using Integers = hn::RebindToSigned<Full>;

// It has few enough bits to be multiplied exactly by an exponent.
inline constexpr double kShortLn2 = 0.693359375;

// It is 0 from about -88 down, and stays at exp(88) from there up.
HWY_INLINE Vector BoundedExp(Vector x) {
  x = Clip(x, Splat(-88), Splat(88));
  // Adding this rounds to a whole number n, and leaves n + 127 in the lowest bits.
  const Vector magic = Splat(0x1.8p23 + 127);
  const Vector shifted = hn::MulAdd(x, Splat(std::numbers::log2e), magic);
  const Vector n = hn::Sub(shifted, magic);
  const Vector rest =
      hn::NegMulAdd(n, Splat(std::numbers::ln2 - kShortLn2), hn::NegMulAdd(n, Splat(kShortLn2), x));
  const Vector power = hn::BitCast(Full(), hn::ShiftLeft<23>(hn::BitCast(Integers(), shifted)));
  return hn::Mul(power, Polynomial(rest, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 119.6, 1. / 720));
}

HWY_INLINE Vector Exponential(Vector x) {
  const Vector root = BoundedExp(hn::Mul(x, Splat(0.5)));
  return hn::Mul(root, root);
}

// Of a positive, finite number.
HWY_INLINE Vector PlainLogarithm(Vector x) {
  const Integers di;
  // x = 2^n (1 + f), with 1 + f between the roots of a half and of two.
  const auto bits = hn::BitCast(di, x);
  const auto n = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(di, Splat(std::numbers::sqrt2 / 2))));
  const Vector f = hn::Sub(hn::BitCast(Full(), hn::Sub(bits, hn::ShiftLeft<23>(n))), Splat(1));
  // log(1 + f) = 2 atanh(s), whose first term is f - s f.
  const Vector s = hn::Div(f, hn::Add(f, Splat(2)));
  const Vector z = hn::Mul(s, s);
  const Vector rest = hn::NegMulAdd(z, Polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9), f);
  const Vector doublings = hn::ConvertTo(Full(), n);
  const Vector small =
      hn::MulAdd(doublings, Splat(std::numbers::ln2 - kShortLn2), hn::NegMulAdd(s, rest, f));
  return hn::MulAdd(doublings, Splat(kShortLn2), small);
}

HWY_INLINE Vector Logarithm(Vector x) {
  const Vector beyond = hn::IfThenElse(hn::Eq(x, Splat(0)), Splat(-INFINITY), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(hn::Gt(x, Splat(0)), hn::IsFinite(x)), PlainLogarithm(x), beyond);
}

HWY_INLINE Vector LogOfOnePlus(Vector x) {
  const Vector sum = hn::Add(x, Splat(1));
  // What the addition has rounded away.
  const Vector lost = hn::Div(hn::Sub(x, hn::Sub(sum, Splat(1))), sum);
  return hn::Add(Logarithm(sum), hn::IfThenElseZero(hn::IsFinite(lost), lost));
}

// sin(x + quarters * pi / 2). It loses digits beyond about 100,000.
HWY_INLINE Vector Sine(Vector x, int quarters = 0) {
  const Vector n = hn::Round(hn::Mul(x, Splat(2 * std::numbers::inv_pi)));
  // pi / 2 in pieces that are short enough to be multiplied exactly.
  constexpr double kPieces[] = {201 * 0x1p-7, 253 * 0x1p-19, 170 * 0x1p-27};
  Vector r = x;
  for (const double piece : kPieces) r = hn::NegMulAdd(n, Splat(piece), r);
  r = hn::NegMulAdd(n, Splat(std::numbers::pi / 2 - kPieces[0] - kPieces[1] - kPieces[2]), r);
  r = Clip(r, Splat(-1), Splat(1));
  const Vector z = hn::Mul(r, r);
  const Vector sine =
      hn::MulAdd(hn::Mul(r, z), Polynomial(z, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880), r);
  const Vector cosine = Polynomial(z, 1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800);
  const Integers di;
  // Processors differ in what they make of a number that is too large for an integer.
  const Vector turn = hn::IfThenElseZero(hn::Lt(hn::Abs(n), Splat(0x1p30)), n);
  const auto quadrant = hn::Add(hn::ConvertTo(di, turn), hn::Set(di, quarters));
  const auto has = [&](int bit) HWY_ATTR {
    return hn::RebindMask(Full(), hn::TestBit(quadrant, hn::Set(di, bit)));
  };
  const Vector size = hn::IfThenElse(has(1), cosine, sine);
  return hn::IfThenElse(has(2), hn::Neg(size), size);
}

HWY_INLINE Vector Cosine(Vector x) { return Sine(x, 1); }

HWY_INLINE Vector VectorPower(Vector base, Vector exponent) {
  const Vector size = Exponential(hn::Mul(exponent, Logarithm(hn::Abs(base))));
  const Vector half = hn::Mul(exponent, Splat(0.5));
  Vector of_negative = hn::IfThenElse(hn::Eq(hn::Floor(half), half), size, hn::Neg(size));
  of_negative = hn::IfThenElse(hn::Eq(hn::Floor(exponent), exponent), of_negative, Splat(NAN));
  return hn::IfThenElse(hn::Eq(exponent, Splat(0)), Splat(1),
                        hn::IfThenElse(hn::Lt(base, Splat(0)), of_negative, size));
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
