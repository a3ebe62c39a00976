#include "ops/cpu/runtime/rows.h"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/runtime/rows.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// Four floats from each of the places that lie `step` apart.
template <class D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* from, int64_t step) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadQuads(half, from + hn::MaxLanes(half) / 4 * step, step),
                       LoadQuads(half, from, step));
  }
}

// As many rows as a vector has lanes. Each four of its lanes are transposed on their own.
template <class D>
HWY_INLINE void TransposeBand(D d, const float* from, int64_t from_stride, int64_t columns,
                              float* HWY_RESTRICT to, int64_t stride) {
  constexpr int64_t kRows = hn::MaxLanes(D());
  for (int64_t c = 0; c < columns; c += 4) {
    const float* in = from + c;
    for (int64_t r = 0; r < kRows; r += 4)
      hwy::Prefetch(in + (kRows + r + c / 4 % 4) * from_stride);
    const auto row0 = LoadQuads(d, in, 4 * from_stride);
    const auto row1 = LoadQuads(d, in + from_stride, 4 * from_stride);
    const auto row2 = LoadQuads(d, in + 2 * from_stride, 4 * from_stride);
    const auto row3 = LoadQuads(d, in + 3 * from_stride, 4 * from_stride);
    const auto left02 = hn::InterleaveLower(d, row0, row2);
    const auto left13 = hn::InterleaveLower(d, row1, row3);
    const auto right02 = hn::InterleaveUpper(d, row0, row2);
    const auto right13 = hn::InterleaveUpper(d, row1, row3);
    float* out = to + c * stride;
    hn::StoreU(hn::InterleaveLower(d, left02, left13), d, out);
    hn::StoreU(hn::InterleaveUpper(d, left02, left13), d, out + stride);
    hn::StoreU(hn::InterleaveLower(d, right02, right13), d, out + 2 * stride);
    hn::StoreU(hn::InterleaveUpper(d, right02, right13), d, out + 3 * stride);
  }
}

void Transpose(const Block& from, float* HWY_RESTRICT to, int64_t stride) {
  const auto [data, from_stride, rows, columns] = from;
  const int64_t whole_columns = columns / 4 * 4;
  int64_t whole_rows = 0;
  const auto in_bands = [&](auto d) HWY_ATTR {
    constexpr int64_t kRows = hn::MaxLanes(decltype(d)());
    for (; whole_rows + kRows <= from.rows; whole_rows += kRows) {
      TransposeBand(d, from.data + whole_rows * from.stride, from.stride, whole_columns,
                    to + whole_rows, stride);
    }
  };
  // Many rows that lie whole pages apart would evict one another from the cache.
  if (from_stride % 512 != 0) in_bands(Full());
  in_bands(hn::FixedTag<float, 4>());
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      to[c * stride + r] = data[r * from_stride + c];
    }
  }
}

void SumColumns(const Block& from, float* HWY_RESTRICT to) {
  // Eight rows at a time, so that the additions do not queue behind one another's stores.
  int64_t r = 0;
  for (; r + 8 <= from.rows; r += 8) {
    ForEachVector(0, from.columns, [&](auto d, int64_t c) HWY_ATTR {
      const float* in = from.data + r * from.stride + c;
      auto sum = hn::LoadU(d, in);
      for (int64_t i = 1; i < 8; ++i) sum = hn::Add(sum, hn::LoadU(d, in + i * from.stride));
      hn::StoreU(hn::Add(hn::LoadU(d, to + c), sum), d, to + c);
    });
  }
  for (; r < from.rows; ++r) {
    for (int64_t c = 0; c < from.columns; ++c) to[c] += from.data[r * from.stride + c];
  }
}

void AddRows(const Block& from, float* to, int64_t stride) {
  if (stride == 0 && from.rows >= 8) return SumColumns(from, to);
  const auto [data, from_stride, rows, columns] = from;
  for (int64_t r = 0; r < rows; ++r) {
    const float* in = data + r * from_stride;
    float* out = to + r * stride;
    ForEachVector(0, columns, [=](auto d, int64_t c) HWY_ATTR {
      hn::StoreU(hn::Add(hn::LoadU(d, out + c), hn::LoadU(d, in + c)), d, out + c);
    });
  }
}

void RectifyInPlace(float* values, int64_t count) {
  ForEachVector(0, count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(Rectify(hn::LoadU(d, values + i)), d, values + i);
  });
}

void ToFloats(const Bf16* from, float* to, int64_t count) {
  ForEachVector(0, count, [=](auto d, int64_t i) HWY_ATTR {
    // Callers widen a piece at a time, and mostly go on to the next.
    hwy::Prefetch(from + i + 1024);
    Write(Read(d, from + i), d, to + i);
  });
}

void ToBf16(const float* from, Bf16* to, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  WriteRow(to, whole, [=](auto chunk) HWY_ATTR { return chunk.Load(from); });
  ForEachVector(whole, count,
                [=](auto d, int64_t i) HWY_ATTR { Write(Read(d, from + i), d, to + i); });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(Transpose);
void Transpose(const Block& from, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, to, stride);
}

HWY_EXPORT(AddRows);
void AddRows(const Block& from, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(AddRows)(from, to, stride);
}

HWY_EXPORT(RectifyInPlace);
void RectifyInPlace(float* values, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RectifyInPlace)(values, count);
}

HWY_EXPORT(ToFloats);
void ToFloats(const Bf16* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ToFloats)(from, to, count);
}

HWY_EXPORT(ToBf16);
void ToBf16(const float* from, Bf16* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ToBf16)(from, to, count);
}

}  // namespace lockstep::ops::cpu
#endif
