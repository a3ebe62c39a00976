// Functions of vectors that keep a NaN, and owe nothing to the machine's C library.

// Included once for each instruction set, so the guard toggles.
#if defined(LOCKSTEP_OPS_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_MATH_INL_H_
#undef LOCKSTEP_OPS_CPU_MATH_INL_H_
#else
#define LOCKSTEP_OPS_CPU_MATH_INL_H_
#endif

#include <cmath>
#include <numbers>

#include <hwy/contrib/math/math-inl.h>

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
    return All(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, All(first));
  }
}

// It is 0 from about -88 down, and stays at exp(88) from there up.
HWY_INLINE Vector BoundedExp(Vector x) {
  x = Clip(x, All(-88), All(88));
  // Adding this rounds to a whole number n, and leaves n + 127 in the lowest bits.
  const Vector magic = All(0x1.8p23 + 127);
  const Vector shifted = hn::MulAdd(x, All(std::numbers::log2e), magic);
  const Vector n = hn::Sub(shifted, magic);
  constexpr double kShortLn2 = 0.693359375;
  const Vector rest =
      hn::NegMulAdd(n, All(std::numbers::ln2 - kShortLn2), hn::NegMulAdd(n, All(kShortLn2), x));
  const Vector power =
      hn::BitCast(Full(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Full>(), shifted)));
  return hn::Mul(power, Polynomial(rest, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 119.6, 1. / 720));
}

HWY_INLINE Vector Exponential(Vector x) {
  const Vector root = BoundedExp(hn::Mul(x, All(0.5)));
  return hn::Mul(root, root);
}

HWY_INLINE Vector Logarithm(Vector x) {
  const Vector beyond = hn::IfThenElse(hn::Eq(x, All(0)), All(-INFINITY), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(hn::Gt(x, All(0)), hn::IsFinite(x)), hn::Log(Full(), x), beyond);
}

HWY_INLINE Vector VectorPower(Vector base, Vector exponent) {
  const Vector size = Exponential(hn::Mul(exponent, Logarithm(hn::Abs(base))));
  const Vector half = hn::Mul(exponent, All(0.5));
  Vector of_negative = hn::IfThenElse(hn::Eq(hn::Floor(half), half), size, hn::Neg(size));
  of_negative = hn::IfThenElse(hn::Eq(hn::Floor(exponent), exponent), of_negative, All(NAN));
  return hn::IfThenElse(hn::Eq(exponent, All(0)), All(1),
                        hn::IfThenElse(hn::Lt(base, All(0)), of_negative, size));
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
