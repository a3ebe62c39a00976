// Included once for each instruction set, so the guard toggles.
#if defined(LOCKSTEP_OPS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_SIMD_INL_H_
#undef LOCKSTEP_OPS_CPU_SIMD_INL_H_
#else
#define LOCKSTEP_OPS_CPU_SIMD_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include <hwy/highway.h>

#include "ops/cpu/runtime/rows.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Vector = hn::Vec<Full>;
using Halves = hn::Rebind<Bf16, Full>;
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

// Vectors of floats, from and to memory of either type.
template <class D>
HWY_INLINE hn::Vec<D> Read(D d, const float* from) {
  return hn::LoadU(d, from);
}
template <class D>
HWY_INLINE void Write(hn::Vec<D> values, D d, float* to) {
  hn::StoreU(values, d, to);
}

template <class D>
HWY_INLINE hn::Vec<D> FromBf16(D d, hn::Vec<hn::Rebind<Bf16, D>> halves) {
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), halves)));
}
// To nearest, with ties to even. It is not for a NaN.
template <class D>
HWY_INLINE hn::Vec<hn::RebindToUnsigned<D>> RoundUpperHalves(D /*d*/, hn::Vec<D> values) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  return hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
}
template <class D>
HWY_INLINE hn::Vec<hn::RebindToUnsigned<D>> RoundUpperHalvesOrNaN(D d, hn::Vec<D> values) {
  const hn::RebindToUnsigned<D> du;
  return hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(values)),
                        hn::Or(hn::BitCast(du, values), hn::Set(du, 0x7FFF'0000)),
                        RoundUpperHalves(d, values));
}
template <class D>
HWY_INLINE hn::Vec<hn::Rebind<Bf16, D>> RoundToBf16(D d, hn::Vec<D> values) {
  return hn::TruncateTo(hn::Rebind<Bf16, D>(),
                        hn::ShiftRight<16>(RoundUpperHalvesOrNaN(d, values)));
}
template <class D>
HWY_INLINE hn::Vec<D> Read(D d, const Bf16* from) {
  return FromBf16(d, hn::LoadU(hn::Rebind<Bf16, D>(), from));
}
template <class D>
HWY_INLINE void Write(hn::Vec<D> values, D d, Bf16* to) {
  hn::StoreU(RoundToBf16(d, values), hn::Rebind<Bf16, D>(), to);
}

// Stores a vector's first floats. AVX2's masked store is very slow on some processors.
template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> values, D d, float* to, int64_t count) {
  constexpr int64_t kHalf = hn::MaxLanes(D()) / 2;
  if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(values, d, to, count);
  } else if constexpr (kHalf > 0) {
    if (count == 2 * kHalf) return hn::StoreU(values, d, to);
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
  HWY_INLINE Vector Load(const Bf16* array) const {
    if constexpr (kLast) return FromBf16(Full(), hn::LoadN(Halves(), array + at, count));
    return Read(Full(), array + at);
  }
  HWY_INLINE void Store(Vector values, Bf16* array) const {
    if constexpr (kLast)
      return hn::StoreN(RoundToBf16(Full(), values), Halves(), array + at, count);
    Write(values, Full(), array + at);
  }
  // With zeros beyond the end.
  HWY_INLINE Vector Within(Vector values) const {
    return kLast ? hn::IfThenElseZero(hn::FirstN(Full(), count), values) : values;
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

// Stores compute(chunk) over [0, count). Two vectors are rounded to bf16 faster than each alone.
template <class T, class Compute>
HWY_INLINE void WriteRow(T* to, int64_t count, const Compute& compute) {
  int64_t at = 0;
  if constexpr (std::is_same_v<T, Bf16>) {
    const hn::Repartition<Bf16, Full> both;
    for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
      const Vector low = compute(Chunk<false>{at, kLanes});
      const Vector high = compute(Chunk<false>{at + kLanes, kLanes});
      if (HWY_UNLIKELY(!hn::AllFalse(Full(), hn::IsEitherNaN(low, high)))) break;
      hn::StoreU(hn::ConcatOdd(both, hn::BitCast(both, RoundUpperHalves(Full(), high)),
                               hn::BitCast(both, RoundUpperHalves(Full(), low))),
                 both, to + at);
    }
  }
  for (; at + kLanes <= count; at += kLanes)
    Write(compute(Chunk<false>{at, kLanes}), Full(), to + at);
  if (const Chunk<true> last = {at, count - at}; at < count) last.Store(compute(last), to);
}

HWY_INLINE Vector Splat(double value) { return hn::Set(Full(), static_cast<float>(value)); }

// A sum along a row. Term i goes to partial sum i % 16 on every processor, and those are added in
// one order, so that the width of a vector changes no bit.
class RowSum {
 public:
  static constexpr int kParts = 16 / kLanes;

  HWY_INLINE RowSum() {
    for (Vector& part : parts_) part = Splat(0);
  }

  HWY_INLINE void Add(int part, Vector terms) { parts_[part] = hn::Add(parts_[part], terms); }
  HWY_INLINE void AddProducts(int part, Vector a, Vector b) {
    parts_[part] = hn::MulAdd(a, b, parts_[part]);
  }

  HWY_INLINE float Total() const {
    alignas(64) float sums[16];
    for (int part = 0; part < kParts; ++part) hn::Store(parts_[part], Full(), sums + part * kLanes);
    const hn::FixedTag<float, 4> d;
    hn::Store(hn::Add(hn::Add(hn::Load(d, sums), hn::Load(d, sums + 8)),
                      hn::Add(hn::Load(d, sums + 4), hn::Load(d, sums + 12))),
              d, sums);
    // A wider vector adds more zeros beyond the row's end, which can change the sign of a zero.
    return (sums[0] + sums[2]) + (sums[1] + sums[3]) + 0.0F;
  }

 private:
  Vector parts_[kParts];
};

// Calls body(chunk, the part of a RowSum that takes it) over [0, count).
template <class Body>
HWY_INLINE void ForEachTerms(int64_t count, const Body& body) {
  int64_t at = 0;
  while (at + 16 <= count) {
#pragma GCC unroll 4
    for (int part = 0; part < RowSum::kParts; ++part, at += kLanes)
      body(Chunk<false>{at, kLanes}, part);
  }
#pragma GCC unroll 4
  for (int part = 0; part < RowSum::kParts; ++part, at += kLanes) {
    if (at < count) body(Chunk<true>{at, std::min(kLanes, count - at)}, part);
  }
}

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
