#pragma once

#include <cmath>
#include <cstdint>

#include "base/math.h"

// The definitions of the elementwise functions. The reference computes them in double, and CUDA
// kernels in float. A NaN stays a NaN, so that divergence reaches the loss.
namespace lockstep::ops {

struct Function {
  enum class Kind : uint8_t {
    kIdentity,
    kAbs,
    // a * x + b
    kAffine,
    // To [a, b]. The slope at either end is 0.
    kClip,
    kCos,
    // a * (exp(x) - 1) below 0
    kElu,
    kErf,
    kExp,
    kExpm1,
    kFloor,
    kGelu,
    kGeluTanh,
    // a * x + b, clipped to [0, 1]
    kHardSigmoid,
    kHardSwish,
    // a * x below 0
    kLeakyRelu,
    kLog,
    kLog1p,
    // x to the power a
    kPower,
    kRelu,
    kSigmoid,
    kSilu,
    kSin,
    kSoftplus,
    kTanh,
  };

  bool operator==(const Function&) const = default;

  Kind kind = Kind::kIdentity;
  float a = 0;
  float b = 0;
};

inline constexpr double kRootOfHalf = 0.7071067811865476;
// The standard normal density at 0.
inline constexpr double kNormalPeak = 0.3989422804014327;
inline constexpr double kGeluCubic = 0.044715;

template <class T>
LOCKSTEP_HOST_DEVICE T Clipped(T x, T low, T high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

template <class T>
LOCKSTEP_HOST_DEVICE T Logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
LOCKSTEP_HOST_DEVICE T ValueOf(Function f, T x) {
  using Kind = Function::Kind;
  switch (f.kind) {
    case Kind::kIdentity:
      return x;
    case Kind::kAbs:
      return std::abs(x);
    case Kind::kAffine:
      return f.a * x + f.b;
    case Kind::kClip:
      return Clipped<T>(x, f.a, f.b);
    case Kind::kElu:
      return x < 0 ? f.a * std::expm1(x) : x;
    case Kind::kErf:
      return std::erf(x);
    case Kind::kExp:
      return std::exp(x);
    case Kind::kGelu:
      return x * std::erfc(-x * T(kRootOfHalf)) / 2;
    case Kind::kGeluTanh:
      return x * Logistic(T(4 * kNormalPeak) * x * (1 + T(kGeluCubic) * x * x));
    case Kind::kHardSigmoid:
      return Clipped<T>(f.a * x + f.b, 0, 1);
    case Kind::kHardSwish:
      return x * Clipped<T>(x + 3, 0, 6) / 6;
    case Kind::kLeakyRelu:
      return x < 0 ? f.a * x : x;
    case Kind::kLog:
      return std::log(x);
    case Kind::kPower:
      return std::pow(x, T(f.a));
    case Kind::kRelu:
      return x < 0 ? 0 : x;
    case Kind::kSigmoid:
      return Logistic(x);
    case Kind::kSilu:
      return x * Logistic(x);
    case Kind::kSoftplus:
      return (x < 0 ? 0 : x) + std::log1p(std::exp(-std::abs(x)));
    case Kind::kTanh:
      return std::tanh(x);
    case Kind::kCos:
      return std::cos(x);
    case Kind::kExpm1:
      return std::expm1(x);
    case Kind::kFloor:
      return std::floor(x);
    case Kind::kLog1p:
      return std::log1p(x);
    case Kind::kSin:
      return std::sin(x);
  }
  return x;
}

template <class T>
LOCKSTEP_HOST_DEVICE T SlopeOf(Function f, T x) {
  using Kind = Function::Kind;
  switch (f.kind) {
    case Kind::kIdentity:
      return 1;
    case Kind::kAbs:
      return T(x > 0) - T(x < 0);
    case Kind::kAffine:
      return f.a;
    case Kind::kClip:
      return T(x > f.a && x < f.b);
    case Kind::kElu:
      return x > 0 ? 1 : f.a * std::exp(x);
    case Kind::kErf:
      return T(4 * kNormalPeak * kRootOfHalf) * std::exp(-x * x);
    case Kind::kExp:
      return std::exp(x);
    case Kind::kGelu:
      return std::erfc(-x * T(kRootOfHalf)) / 2 + x * T(kNormalPeak) * std::exp(-x * x / 2);
    case Kind::kGeluTanh: {
      const T gate = Logistic(T(4 * kNormalPeak) * x * (1 + T(kGeluCubic) * x * x));
      return gate * (1 + x * (1 - gate) * T(4 * kNormalPeak) * (1 + T(3 * kGeluCubic) * x * x));
    }
    case Kind::kHardSigmoid: {
      const T line = f.a * x + f.b;
      return line > 0.0F && line < 1.0F ? f.a : 0;
    }
    case Kind::kHardSwish:
      return x <= -3 ? 0 : x < 3 ? x / 3 + T(0.5) : 1;
    case Kind::kLeakyRelu:
      return x > 0 ? 1 : f.a;
    case Kind::kLog:
      return 1 / x;
    case Kind::kPower:
      return f.a * std::pow(x, T(f.a) - 1);
    case Kind::kRelu:
      return T(x > 0);
    case Kind::kSigmoid:
      return Logistic(x) * (1 - Logistic(x));
    case Kind::kSilu:
      return Logistic(x) * (1 + x * (1 - Logistic(x)));
    case Kind::kSoftplus:
      return Logistic(x);
    case Kind::kTanh:
      return 1 - std::tanh(x) * std::tanh(x);
    case Kind::kCos:
      return -std::sin(x);
    case Kind::kExpm1:
      return std::exp(x);
    case Kind::kFloor:
      return 0;
    case Kind::kLog1p:
      return 1 / (1 + x);
    case Kind::kSin:
      return std::cos(x);
  }
  return 1;
}

// A function of two numbers. Comparisons give 1 or 0.
enum class Arithmetic : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kPower,
  kLess,
  kEqual,
  // The first, but 0 wherever the second is 0.
  kKeep,
};

template <class T>
LOCKSTEP_HOST_DEVICE T ValueOf(Arithmetic kind, T a, T b) {
  switch (kind) {
    case Arithmetic::kAdd:
      return a + b;
    case Arithmetic::kSubtract:
      return a - b;
    case Arithmetic::kMultiply:
      return a * b;
    case Arithmetic::kDivide:
      return a / b;
    case Arithmetic::kMaximum:
      return a < b || std::isnan(b) ? b : a;
    case Arithmetic::kMinimum:
      return b < a || std::isnan(b) ? b : a;
    case Arithmetic::kPower:
      return std::pow(a, b);
    case Arithmetic::kLess:
      return T(a < b);
    case Arithmetic::kEqual:
      return T(a == b);
    case Arithmetic::kKeep:
      return b == 0 ? 0 : a;
  }
  return a;
}

}  // namespace lockstep::ops
