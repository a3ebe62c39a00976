#pragma once

#include <cstdint>

// Marks code that CUDA kernels share with the host.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep {

LOCKSTEP_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

LOCKSTEP_HOST_DEVICE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// For results that must not depend on the machine's C library, as std::pow's may.
LOCKSTEP_HOST_DEVICE constexpr double Power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

// The integers from `begin` up to, but without, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool operator==(const Range&) const = default;
};

// Empty if they do not meet.
constexpr Range Overlap(Range a, Range b) {
  const int64_t begin = a.begin > b.begin ? a.begin : b.begin;
  const int64_t end = a.end < b.end ? a.end : b.end;
  return {begin, end > begin ? end : begin};
}

// Piece `index` of [0, total), cut into pieces of `size`. The last may be shorter.
constexpr Range Piece(int64_t total, int64_t size, int64_t index) {
  const int64_t end = (index + 1) * size;
  return {index * size, end < total ? end : total};
}

// Part `index` of [0, total), cut into `parts` whose sizes differ by at most one.
constexpr Range EvenPart(int64_t total, int64_t parts, int64_t index) {
  return {CeilDiv(total * index, parts), CeilDiv(total * (index + 1), parts)};
}

}  // namespace lockstep
