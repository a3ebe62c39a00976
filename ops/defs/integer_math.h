#pragma once

#include <cstdint>

#include "base/math.h"

namespace lockstep::ops {

// A function of two int32 numbers. Sums and products wrap, comparisons give 1 or 0, and a division
// by 0 gives 0.
enum class IntegerArithmetic : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kFloorDivide,
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  kAnd,
  kOr,
  kXor,
};

LOCKSTEP_HOST_DEVICE inline int32_t ValueOf(IntegerArithmetic kind, int64_t a, int64_t b) {
  const auto wrapped = [](int64_t value) { return static_cast<int32_t>(value); };
  switch (kind) {
    case IntegerArithmetic::kAdd:
      return wrapped(a + b);
    case IntegerArithmetic::kSubtract:
      return wrapped(a - b);
    case IntegerArithmetic::kMultiply:
      return wrapped(a * b);
    case IntegerArithmetic::kFloorDivide:
      return b == 0 ? 0 : wrapped(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
    case IntegerArithmetic::kMaximum:
      return wrapped(a < b ? b : a);
    case IntegerArithmetic::kMinimum:
      return wrapped(a < b ? a : b);
    case IntegerArithmetic::kLess:
      return a < b ? 1 : 0;
    case IntegerArithmetic::kEqual:
      return a == b ? 1 : 0;
    case IntegerArithmetic::kAnd:
      return wrapped(a & b);
    case IntegerArithmetic::kOr:
      return wrapped(a | b);
    case IntegerArithmetic::kXor:
      return wrapped(a ^ b);
  }
  return 0;
}

// Towards zero. Processors differ on what does not fit, so all of that gives the least int32.
LOCKSTEP_HOST_DEVICE inline int32_t Truncated(float x) {
  return x > -0x1p31F && x < 0x1p31F ? static_cast<int32_t>(x) : INT32_MIN;
}

// Whether `a` comes before `b` in a sorted row. NaN counts as largest, as in PyTorch.
template <class T>
LOCKSTEP_HOST_DEVICE bool SortsBefore(T a, T b, bool descending) {
  const T low = descending ? b : a;
  const T high = descending ? a : b;
  return low == low && !(low >= high);  // NOLINT(misc-redundant-expression)
}

// A tensor as [outer, size, inner], beside indices of [outer or 1, count, inner or 1].
struct IndexSizes {
  LOCKSTEP_HOST_DEVICE int64_t IndexOf(int64_t line, int64_t place, int64_t column) const {
    return (line % index_outer * count + place) * index_inner + column % index_inner;
  }
  LOCKSTEP_HOST_DEVICE bool Holds(int32_t index) const { return 0 <= index && index < size; }

  int64_t outer;
  int64_t size;
  int64_t inner;
  int64_t count;
  int64_t index_outer;
  int64_t index_inner;
};

}  // namespace lockstep::ops
