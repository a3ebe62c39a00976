// Included once for each instruction set, so the guard toggles.
#if defined(LOCKSTEP_OPS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_SIMD_INL_H_
#undef LOCKSTEP_OPS_CPU_SIMD_INL_H_
#else
#define LOCKSTEP_OPS_CPU_SIMD_INL_H_
#endif

#include <cstdint>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Vector = hn::Vec<Full>;
inline constexpr int64_t kLanes = hn::MaxLanes(Full());

// Calls body(tag, index) over [begin, end) with full vectors, then with narrower ones. It touches
// nothing past the end and needs no masks, which are slow on some processors.
template <class Body>
HWY_INLINE void ForEachVector(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(Full(), i);
  if constexpr (kLanes > 4) {
    for (; i + 4 <= end; i += 4) body(hn::FixedTag<float, 4>(), i);
  }
  for (; i < end; ++i) body(hn::FixedTag<float, 1>(), i);
}

// Stores fewer floats than a vector has. AVX2's masked store is very slow on some processors.
template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> values, D d, float* to, int64_t count) {
  constexpr int64_t kHalf = hn::MaxLanes(D()) / 2;
  if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(values, d, to, count);
  } else if constexpr (kHalf > 0) {
    const hn::Half<D> half;
    if (count < kHalf) return StoreFirst(hn::LowerHalf(half, values), half, to, count);
    hn::StoreU(hn::LowerHalf(half, values), half, to);
    if (count > kHalf) StoreFirst(hn::UpperHalf(half, values), half, to + kHalf, count - kHalf);
  }
}

// A whole vector of any array, or with kLast the `count` elements that end it.
template <bool kLast>
struct Chunk {
  HWY_INLINE Vector Load(const float* array, float beyond = 0) const {
    if constexpr (kLast) return hn::LoadNOr(hn::Set(Full(), beyond), Full(), array + at, count);
    return hn::LoadU(Full(), array + at);
  }
  HWY_INLINE void Store(Vector values, float* array) const {
    if constexpr (kLast) return StoreFirst(values, Full(), array + at, count);
    hn::StoreU(values, Full(), array + at);
  }

  int64_t at;
  int64_t count;
};

// Calls body(chunk) over [0, count). Unlike ForEachVector, it keeps to one type of vector.
template <class Body>
HWY_INLINE void ForEachChunk(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(Chunk<false>{at, kLanes});
  if (at < count) body(Chunk<true>{at, count - at});
}

HWY_INLINE Vector All(double value) { return hn::Set(Full(), static_cast<float>(value)); }

// Holds a value in a register here, and hides where it came from. GCC otherwise unrolls a product's
// loop into more variables than there are registers.
template <class T>
HWY_INLINE void Pin(T& value) {
  asm("" : "+r"(value));
}

// sum += a * b, in the sum's own register. GCC would move the sums about, and then spill them.
HWY_INLINE void Accumulate(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Unlike Max, this keeps a NaN on every instruction set.
template <class V>
HWY_INLINE V Rectify(V value) {
  return hn::IfThenZeroElse(hn::Lt(value, hn::Zero(hn::DFromV<V>())), value);
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
