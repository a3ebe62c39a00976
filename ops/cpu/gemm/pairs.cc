#include "ops/cpu/gemm/pairs.h"

#include <algorithm>
#include <cstring>

#include <hwy/cache_control.h>

#include "base/math.h"
#include "ops/cpu/runtime/instruction_set.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/gemm/pairs.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

using Pairs = hn::RebindToUnsigned<Full>;
using PairVector = hn::Vec<Pairs>;

// The block of sums that stays in registers.
constexpr int kHeight = 6;
constexpr int kAcross = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanelWidth = kAcross * kLanes;

// In pairs. So much of a panel stays in the first-level cache, even once it is widened.
constexpr int64_t kLayer = kPanelWidth > 16 ? 96 : 192;

// The factors as a product's loop reads them: kWords words for each pair, which lie a layer apart
// in A, and a panel's row apart in B.

// The odd element and then the even one, as floats.
struct Floats {
  static constexpr int kWords = 2;
  static HWY_INLINE void Add(Vector& sum, Vector a, Vector b) { Accumulate(sum, a, b); }
};

#if HWY_TARGET == HWY_AVX3
struct WholePairs {
  static constexpr int kWords = 1;
  static HWY_INLINE void Add(Vector& sum, Vector a, Vector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};
#endif

// Some rows of A by one panel.
struct Strip {
  int64_t rows;
  int64_t columns;
  const float* a;
  int64_t row_step;
  const float* b;
  float* c;
  // The panel to fetch meanwhile.
  const Pair* next;
};

template <class Form, int kRows, int kUsed>
HWY_NOINLINE HWY_FLATTEN void MultiplyRegisters(const PairProblem& p, const Strip& strip,
                                                int64_t row, const char* upcoming,
                                                int64_t prefetch_step) {
  const Full d;
  const int64_t stride = p.stride;
  float* c = strip.c + row * stride;
  const float* rows[kRows];
  Vector sums[kRows][kUsed];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    Pin(rows[r] = strip.a + (row + r) * strip.row_step);
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) {
      sums[r][v] = p.continues ? hn::LoadU(d, c + r * stride + v * kLanes) : Splat(0);
      if (v * kLanes % 16 == 0) hwy::Prefetch(c + (kRows + r) * stride + v * kLanes);
    }
  }
  const float* b = strip.b;
#pragma GCC unroll 1
  for (int64_t at = 0, end = p.depth; at != end; Pin(++at), upcoming += prefetch_step) {
    hwy::Prefetch(upcoming);
#pragma GCC unroll 2
    for (int word = 0; word < Form::kWords; ++word, b += kPanelWidth) {
      Vector right[kUsed];
#pragma GCC unroll 4
      for (int v = 0; v < kUsed; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        float element = 0;
        std::memcpy(&element, rows[r] + at + word * kLayer, sizeof(element));
        const Vector left = hn::Set(d, element);
#pragma GCC unroll 4
        for (int v = 0; v < kUsed; ++v) Form::Add(sums[r][v], left, right[v]);
      }
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r, Pin(c += stride)) {
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) hn::StoreU(sums[r][v], d, c + v * kLanes);
  }
}

template <class Form, int kUsed = kAcross>
HWY_INLINE void MultiplyStrip(PairProblem& p, const Strip& strip) {
  if constexpr (kUsed > 1) {
    if (strip.columns <= (kUsed - 1) * kLanes) return MultiplyStrip<Form, kUsed - 1>(p, strip);
  }
  const auto* upcoming = reinterpret_cast<const char*>(strip.next);
  const int64_t step =
      std::min<int64_t>(64, CeilDiv(4 * kPanelWidth, CeilDiv(strip.rows, kHeight)));
  for (int64_t row = 0; row < strip.rows; upcoming += step * p.depth) {
    p.upcoming.Turn();
    const int64_t left = strip.rows - row;
    // Eight rows go better as four and four than as six and two.
    if (left > 8 || left == 5 || left == 6) {
      MultiplyRegisters<Form, kHeight, kUsed>(p, strip, row, upcoming, step);
      row += kHeight;
    } else if (left > 2) {
      MultiplyRegisters<Form, 4, kUsed>(p, strip, row, upcoming, step);
      row += 4;
    } else {
      MultiplyRegisters<Form, 2, kUsed>(p, strip, row, upcoming, step);
      row += 2;
    }
  }
}

int64_t TurnsOf(const PairProblem& p) {
  return CeilDiv(p.rows, kHeight) * CeilDiv(p.columns, kPanelWidth);
}

#if HWY_TARGET == HWY_AVX3
void MultiplyNatively(PairProblem& p) {
  p.upcoming.SpreadOver(TurnsOf(p));
  const Pair* b = p.panels;
  for (int64_t column = 0; column < p.columns; column += kPanelWidth, b += p.panel_step) {
    MultiplyStrip<WholePairs>(
        p, {p.rows, p.columns - column, reinterpret_cast<const float*>(p.a), p.row_step,
            reinterpret_cast<const float*>(b), p.sums + column, b + p.panel_step});
  }
}
#endif

HWY_INLINE void Split(const Pair* from, float* odd, float* even) {
  const PairVector pairs = hn::LoadU(Pairs(), from);
  hn::Store(hn::BitCast(Full(), hn::And(pairs, hn::Set(Pairs(), 0xFFFF'0000))), Full(), odd);
  hn::Store(hn::BitCast(Full(), hn::ShiftLeft<16>(pairs)), Full(), even);
}

// Taking the pairs apart in the product's own loop halves its speed, for want of registers.
void MultiplyWidened(PairProblem& p) {
  p.upcoming.SpreadOver(TurnsOf(p));
  constexpr int64_t kRowStep = 2 * kLayer + 16;
  alignas(64) float a[kPairRows * kRowStep];
  alignas(64) float b[2 * kLayer * kPanelWidth];
  const int64_t height = RoundUp(CeilDiv(p.rows, CeilDiv(p.rows, kPairRows)), kHeight);
  for (int64_t first = 0; first < p.rows; first += height) {
    const int64_t rows = RoundUp(std::min(height, p.rows - first), 2);
    for (int64_t row = 0; row < rows; ++row) {
      float* to = a + row * kRowStep;
      for (int64_t k = 0; k < p.depth; k += kLanes)
        Split(p.a + (first + row) * p.row_step + k, to + k, to + kLayer + k);
    }
    const Pair* panel = p.panels;
    for (int64_t column = 0; column < p.columns; column += kPanelWidth, panel += p.panel_step) {
      for (int64_t k = 0; k < p.depth * kPanelWidth; k += kPanelWidth) {
        for (int64_t i = 0; i < kPanelWidth; i += kLanes)
          Split(panel + k + i, b + 2 * k + i, b + 2 * k + kPanelWidth + i);
      }
      MultiplyStrip<Floats>(p, {rows, p.columns - column, a, kRowStep, b,
                                p.sums + first * p.stride + column, panel + p.panel_step});
    }
  }
}

PairEngine PortableEngine() {
  PairEngine engine = {MultiplyWidened, kPanelWidth, kHeight, 1, kLayer};
#if HWY_TARGET == HWY_AVX3
  if (HasBf16DotProduct()) {
    engine.multiply = MultiplyNatively;
    // Such processors stream a panel from the second-level cache as fast as they multiply it.
    engine.layer = 2 * kLayer;
  }
#endif
  return engine;
}

HWY_INLINE PairVector LoadHalves(const Bf16* from) {
  return hn::PromoteTo(Pairs(), hn::LoadU(Halves(), from));
}
HWY_INLINE PairVector LoadHalves(const float* from) {
  return hn::ShiftRight<16>(RoundUpperHalvesOrNaN(Full(), hn::LoadU(Full(), from)));
}

template <class T>
HWY_INLINE void InterleaveRows(const T* even, int64_t stride, int64_t count, int64_t columns,
                               int64_t width, int64_t step, Pair* to) {
  for (; count > 0; count -= 2, even += 2 * stride, to += width) {
    Pair* run = to;
    for (int64_t first = 0; first < columns; first += width, run += step) {
      for (int64_t i = 0, size = std::min(width, columns - first); i < size; i += kLanes) {
        const T* from = even + first + i;
        // The processor's own prefetching does not follow short rows that lie far apart.
        hwy::Prefetch(from + 4 * stride);
        hwy::Prefetch(from + 5 * stride);
        hn::StoreU(hn::Or(LoadHalves(from), hn::ShiftLeft<16>(LoadHalves(from + stride))), Pairs(),
                   run + i);
      }
    }
  }
}

void Interleave(Numbers rows, int64_t stride, int64_t count, int64_t columns, int64_t width,
                int64_t step, Pair* to) {
  if (rows.dtype == DType::kBf16)
    return InterleaveRows(rows.As<Bf16>(), stride, count, columns, width, step, to);
  InterleaveRows(rows.As<float>(), stride, count, columns, width, step, to);
}

template <class T>
HWY_INLINE void FinishRows(const Block sums, const float* bias, bool relu, T* to, int64_t stride) {
  for (int64_t r = 0; r < sums.rows; ++r, to += stride) {
    const float* row = sums.data + r * sums.stride;
    WriteRow(to, sums.columns, [=](auto chunk) HWY_ATTR {
      const Vector sum = bias ? hn::Add(chunk.Load(row), chunk.Load(bias)) : chunk.Load(row);
      return relu ? Rectify(sum) : sum;
    });
  }
}

void FinishFloats(const Block& sums, const float* bias, bool relu, float* to, int64_t stride) {
  FinishRows(sums, bias, relu, to, stride);
}

void FinishBf16(const Block& sums, const float* bias, bool relu, Bf16* to, int64_t stride) {
  FinishRows(sums, bias, relu, to, stride);
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(PortableEngine);
PairEngine PairEngine::Portable() { return HWY_DYNAMIC_DISPATCH(PortableEngine)(); }

HWY_EXPORT(Interleave);
void Interleave(Numbers rows, int64_t stride, int64_t count, int64_t columns, int64_t width,
                int64_t step, Pair* to) {
  HWY_DYNAMIC_DISPATCH(Interleave)(rows, stride, count, columns, width, step, to);
}

HWY_EXPORT(FinishFloats);
void FinishSums(const Block& sums, const float* bias, bool relu, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(FinishFloats)(sums, bias, relu, to, stride);
}

HWY_EXPORT(FinishBf16);
void FinishSums(const Block& sums, const float* bias, bool relu, Bf16* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(FinishBf16)(sums, bias, relu, to, stride);
}

}  // namespace lockstep::ops::cpu
#endif
