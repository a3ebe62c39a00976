#include "ops/cpu/gemm/multiply.h"

#include <algorithm>

#include <hwy/cache_control.h>

#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/gemm/multiply.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr bool kManyRegisters = HWY_REGISTERS >= 32;

// So many rows share a vector that has only four columns. That trades multiply-adds for blends,
// which x86 runs beside them.
constexpr int kSharers = kLanes / 4;

// Four lanes from each.
HWY_INLINE Vector Blend(const Vector (&rows)[kSharers]) {
  if constexpr (kSharers == 2) return hn::ConcatUpperLower(Full(), rows[kSharers - 1], rows[0]);
  Vector blend = rows[0];
#pragma GCC unroll 4
  for (int i = 1; i < kSharers; ++i)
    blend = hn::IfThenElse(hn::FirstN(Full(), 4 * i), blend, rows[i]);
  return blend;
}

// Gives each of these rows its own four lanes of the first one's vector.
template <int kVectors, int kRow = kSharers - 1>
HWY_INLINE void Unblend(Vector (*rows)[kVectors]) {
  if constexpr (kRow > 0) {
    rows[kRow][kVectors - 1] = hn::BroadcastBlock<kRow>(rows[0][kVectors - 1]);
    Unblend<kVectors, kRow - 1>(rows);
  }
}

// Stores `rows` rows of `columns` sums. kPlain promises all the rows, all the columns that the
// block computes, and no ReLU.
template <int kRows, int kVectors, bool kShared, bool kPlain>
HWY_INLINE void Finish(Vector (&sums)[kRows][kVectors], const GemmProblem& p, int64_t rows,
                       int64_t columns, float* c) {
  const Full d;
  const int64_t stride = p.c_stride;
  const bool add = p.add_to_c;
  const bool relu = !kPlain && p.relu;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r, Pin(c += stride)) {
    if (!kPlain && r >= rows) break;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* const out = c + v * kLanes;
      const int64_t left = columns - v * kLanes;
      Vector sum = sums[r][v];
      if (kPlain && kShared && v + 1 == kVectors) {
        const hn::FixedTag<float, 4> quad;
        const auto first = hn::ResizeBitCast(quad, sum);
        hn::StoreU(add ? hn::Add(first, hn::LoadU(quad, out)) : first, quad, out);
      } else if (kPlain || left >= kLanes) {
        if (add) sum = hn::Add(sum, hn::LoadU(d, out));
        hn::StoreU(relu ? Rectify(sum) : sum, d, out);
      } else if (left > 0) {
        if (add) sum = hn::Add(sum, hn::LoadN(d, out, left));
        StoreFirst(relu ? Rectify(sum) : sum, d, out, left);
      }
    }
  }
}

// The block of C that stays in registers: kRows rows of one panel. The last `kRows - rows` rows
// repeat the one before, and are not stored. With kShared the columns end within the first four
// lanes of the last vector, which rows then share.
template <int kRows, int kVectors, bool kShared>
HWY_NOINLINE void MultiplyBlock(const GemmProblem& p, int64_t first_row, int64_t rows) {
  const Full d;
  constexpr int64_t kWidth = kVectors * kLanes;
  constexpr int kWhole = kVectors - kShared;
  const float* a[kRows];
  for (int r = 0; r < kRows; ++r)
    a[r] = p.a + p.row_starts[first_row + std::min<int64_t>(r, rows - 1)];

  const Walk walk = p.walk;
  const float* b = p.panels;
  float* c = p.c + first_row * p.c_stride;
  for (int64_t column = 0; column < p.columns; column += kWidth, Pin(c += kWidth)) {
    const int64_t columns = p.columns - column;
    Vector sums[kRows][kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vector bias = hn::Zero(d);
      if (p.column_bias != nullptr && columns > v * kLanes) {
        bias = hn::LoadN(d, p.column_bias + column + v * kLanes, columns - v * kLanes);
      }
      if (v == kWhole) bias = hn::BroadcastBlock<0>(bias);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
    }

    for (int64_t run = 0; run < walk.runs; ++run) {
      int64_t at = run * walk.run_step;
      const float* const run_end = b + walk.run_length * kWidth;
      do {
        Vector right[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kWhole; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
        if constexpr (kShared) right[kWhole] = hn::LoadDup128(d, b + kWhole * kLanes);
        Vector left[kSharers];
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
          left[r % kSharers] = hn::Set(d, a[r][at]);
#pragma GCC unroll 4
          for (int v = 0; v < kWhole; ++v) Accumulate(sums[r][v], left[r % kSharers], right[v]);
          if constexpr (kShared) {
            if ((r + 1) % kSharers != 0) continue;
            Accumulate(sums[r + 1 - kSharers][kWhole], Blend(left), right[kWhole]);
          }
        }
        Pin(at += walk.step);
      } while ((b += kWidth) != run_end);
    }

    if constexpr (kShared) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; r += kSharers) Unblend(sums + r);
    }
    if (rows == kRows && columns >= kWidth - kShared * (kLanes - 4) && !p.relu) {
      Finish<kRows, kVectors, kShared, true>(sums, p, rows, columns, c);
    } else {
      Finish<kRows, kVectors, kShared, false>(sums, p, rows, columns, c);
    }
  }
}

template <int kVectors, bool kShared = false>
HWY_NOINLINE void MultiplyRows(const GemmProblem& p) {
  if constexpr (kSharers > 1 && kVectors > 1 && !kShared) {
    if (p.columns <= (kVectors - 1) * kLanes + 4) return MultiplyRows<kVectors, true>(p);
  }
  constexpr int kTall = kManyRegisters || kVectors == 1 ? 8 : 12 / kVectors;
  const auto rows = std::ssize(p.row_starts);
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    // Eight rows go better as four and four than as six and two.
    if (kTall > 4 && (left <= 4 || (kTall == 6 && left <= 8 && left > 6))) {
      MultiplyBlock<4, kVectors, kShared>(p, row, std::min<int64_t>(left, 4));
      row += 4;
    } else {
      MultiplyBlock<kTall, kVectors, kShared>(p, row, std::min<int64_t>(left, kTall));
      row += kTall;
    }
  }
}

void Multiply(const GemmProblem& product) {
  if (product.panel_width == kLanes) return MultiplyRows<1>(product);
  if (product.panel_width == 2 * kLanes) return MultiplyRows<2>(product);
  MultiplyRows<3>(product);
}

int64_t PanelWidth(int64_t columns) {
  const int64_t vectors = CeilDiv(columns, kLanes);
  if (vectors == 1) return kLanes;
  const bool three = vectors % 3 == 0 && (kManyRegisters || vectors % 2 == 1);
  return (three ? 3 : 2) * kLanes;
}

void PackPanels(const Block& b, int64_t width, float* HWY_RESTRICT panels) {
  const Full d;
  constexpr int64_t kRowsAhead = 6;
  const auto [data, stride, rows, columns] = b;
  for (int64_t r = 0; r < rows; ++r) {
    const float* in = data + r * stride;
    // The processor's own prefetching does not follow short rows that lie far apart.
    if (r + kRowsAhead < rows) {
      for (int64_t column = 0; column < columns; column += 16)
        hwy::Prefetch(in + kRowsAhead * stride + column);
    }
    for (int64_t column = 0; column < columns; column += width) {
      float* out = panels + column * rows + r * width;
      for (int64_t i = 0; i < width; i += kLanes) {
        const int64_t left = columns - column - i;
        if (HWY_LIKELY(left >= kLanes)) {
          hn::StoreU(hn::LoadU(d, in + column + i), d, out + i);
        } else {
          hn::StoreU(left > 0 ? hn::LoadN(d, in + column + i, left) : hn::Zero(d), d, out + i);
        }
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(Multiply);
void Multiply(const GemmProblem& product) { HWY_DYNAMIC_DISPATCH(Multiply)(product); }

HWY_EXPORT(PanelWidth);
int64_t PanelWidth(int64_t columns) { return HWY_DYNAMIC_DISPATCH(PanelWidth)(columns); }

HWY_EXPORT(PackPanels);
void PackPanels(const Block& b, int64_t width, float* panels) {
  HWY_DYNAMIC_DISPATCH(PackPanels)(b, width, panels);
}

void PackPanelsTransposed(const Block& b, int64_t width, float* panels) {
  for (int64_t row = 0; row < b.rows; row += width) {
    const int64_t rows = std::min(width, b.rows - row);
    float* panel = panels + row * b.columns;
    if (rows < width) std::fill_n(panel, width * b.columns, 0);
    Transpose({b.data + row * b.stride, b.stride, rows, b.columns}, panel, width);
  }
}

std::vector<int32_t> EvenRowStarts(int64_t rows, int64_t stride) {
  std::vector<int32_t> starts(rows);
  for (int64_t row = 0; row < rows; ++row) starts[row] = static_cast<int32_t>(row * stride);
  return starts;
}

}  // namespace lockstep::ops::cpu
#endif
