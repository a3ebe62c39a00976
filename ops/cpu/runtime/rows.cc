#include "ops/cpu/runtime/rows.h"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/runtime/rows.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void Transpose(const Block& from, float* HWY_RESTRICT to, int64_t stride) {
  const auto [data, from_stride, rows, columns] = from;
  const hn::FixedTag<float, 4> d;
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t r = 0; r < whole_rows; r += 4) {
    for (int64_t c = 0; c < whole_columns; c += 4) {
      const float* in = data + r * from_stride + c;
      hwy::Prefetch(in + (4 + c / 4 % 4) * from_stride);
      const auto row0 = hn::LoadU(d, in);
      const auto row1 = hn::LoadU(d, in + from_stride);
      const auto row2 = hn::LoadU(d, in + 2 * from_stride);
      const auto row3 = hn::LoadU(d, in + 3 * from_stride);
      const auto left02 = hn::InterleaveLower(d, row0, row2);
      const auto left13 = hn::InterleaveLower(d, row1, row3);
      const auto right02 = hn::InterleaveUpper(d, row0, row2);
      const auto right13 = hn::InterleaveUpper(d, row1, row3);
      float* out = to + c * stride + r;
      hn::StoreU(hn::InterleaveLower(d, left02, left13), d, out);
      hn::StoreU(hn::InterleaveUpper(d, left02, left13), d, out + stride);
      hn::StoreU(hn::InterleaveLower(d, right02, right13), d, out + 2 * stride);
      hn::StoreU(hn::InterleaveUpper(d, right02, right13), d, out + 3 * stride);
    }
  }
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
  ForEachVector(0, count, [=](auto d, int64_t i) HWY_ATTR { Write(Read(d, from + i), d, to + i); });
}

void ToBf16(const float* from, Bf16* to, int64_t count) {
  ForEachVector(0, count, [=](auto d, int64_t i) HWY_ATTR { Write(Read(d, from + i), d, to + i); });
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
