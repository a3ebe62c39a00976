#include "ops/cpu/gemm/pairs.h"

#include <algorithm>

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

// Each of these takes a part of every pair, and adds its products to a sum.

struct OddHalves {
  static HWY_INLINE Vector Of(PairVector pairs) {
    return hn::BitCast(Full(), hn::And(pairs, hn::Set(Pairs(), 0xFFFF'0000)));
  }
  static HWY_INLINE void Add(Vector& sum, Vector a, Vector b) { Accumulate(sum, a, b); }
};

struct EvenHalves : OddHalves {
  static HWY_INLINE Vector Of(PairVector pairs) {
    return hn::BitCast(Full(), hn::ShiftLeft<16>(pairs));
  }
};

#if HWY_TARGET == HWY_AVX3
struct BothHalves {
  static HWY_INLINE Vector Of(PairVector pairs) { return hn::BitCast(Full(), pairs); }
  static HWY_INLINE void Add(Vector& sum, Vector a, Vector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};
#endif

template <class Part, int kUsed>
HWY_INLINE void AddStep(Vector (&sums)[kHeight][kUsed], const Pair* const (&rows)[kHeight],
                        int64_t at, const Pair* b) {
  // Loading the pairs again for their other halves is cheaper than keeping them.
  Pin(at);
  Pin(b);
  Vector right[kUsed];
#pragma GCC unroll 4
  for (int v = 0; v < kUsed; ++v) right[v] = Part::Of(hn::LoadU(Pairs(), b + v * kLanes));
#pragma GCC unroll 6
  for (int r = 0; r < kHeight; ++r) {
    const Vector left = Part::Of(hn::Set(Pairs(), rows[r][at]));
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) Part::Add(sums[r][v], left, right[v]);
  }
}

// Meanwhile it fetches from `soon` on, `soon_step` bytes for each pair.
template <int kUsed, class... Parts>
HWY_NOINLINE HWY_FLATTEN void MultiplyRegisters(const PairProblem& p, const Pair* a, const Pair* b,
                                                float* c, const char* soon, int64_t soon_step) {
  const int64_t stride = p.stride;
  const int64_t depth_step = p.depth_step;
  const Pair* rows[kHeight];
  Vector sums[kHeight][kUsed];
#pragma GCC unroll 6
  for (int r = 0; r < kHeight; ++r) {
    Pin(rows[r] = a + r * p.row_step);
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v)
      sums[r][v] = p.continues ? hn::LoadU(Full(), c + r * stride + v * kLanes) : All(0);
  }
  const Pair* const end = b + p.depth * kPanelWidth;
#pragma GCC unroll 1
  for (int64_t at = 0; b != end; at += depth_step, b += kPanelWidth, soon += soon_step) {
    hwy::Prefetch(soon);
    (AddStep<Parts>(sums, rows, at, b), ...);
  }
#pragma GCC unroll 6
  for (int r = 0; r < kHeight; ++r, Pin(c += stride)) {
#pragma GCC unroll 4
    for (int v = 0; v < kUsed; ++v) hn::StoreU(sums[r][v], Full(), c + v * kLanes);
  }
}

// All the rows, by the panel at this column, while the next panel is fetched.
template <int kUsed, class... Parts>
HWY_INLINE void MultiplyPanel(const PairProblem& p, int64_t column) {
  if constexpr (kUsed > 1) {
    if (p.columns - column <= (kUsed - 1) * kLanes)
      return MultiplyPanel<kUsed - 1, Parts...>(p, column);
  }
  const Pair* b = p.panels + column / kPanelWidth * p.panel_step;
  const auto* soon = reinterpret_cast<const char*>(b + p.panel_step);
  const int64_t step = std::min<int64_t>(64, CeilDiv(4 * kPanelWidth, CeilDiv(p.rows, kHeight)));
  for (int64_t row = 0; row < p.rows; row += kHeight, soon += step * p.depth) {
    MultiplyRegisters<kUsed, Parts...>(p, p.a + row * p.row_step, b,
                                       p.sums + row * p.stride + column, soon, step);
  }
}

template <class... Parts>
void MultiplyPairs(const PairProblem& p) {
  for (int64_t column = 0; column < p.columns; column += kPanelWidth)
    MultiplyPanel<kAcross, Parts...>(p, column);
}

PairEngine PortableEngine() {
  PairEngine engine = {MultiplyPairs<OddHalves, EvenHalves>, kPanelWidth, kHeight, 1,
                       kPanelWidth > 16 ? 96 : 256};
#if HWY_TARGET == HWY_AVX3
  if (HasBf16DotProduct()) engine.multiply = MultiplyPairs<BothHalves>;
#endif
  return engine;
}

void Interleave(const Bf16* even, const Bf16* odd, int64_t count, int64_t width, int64_t step,
                Pair* to) {
  const auto load = [](const Bf16* from)
                        HWY_ATTR { return hn::PromoteTo(Pairs(), hn::LoadU(Halves(), from)); };
  for (int64_t first = 0; first < count; first += width, to += step) {
    for (int64_t i = 0, size = std::min(width, count - first); i < size; i += kLanes) {
      hn::StoreU(hn::Or(load(even + first + i), hn::ShiftLeft<16>(load(odd + first + i))), Pairs(),
                 to + i);
    }
  }
}

template <class T>
HWY_INLINE void FinishRows(const Block sums, const float* bias, bool relu, T* to, int64_t stride) {
  for (int64_t r = 0; r < sums.rows; ++r, to += stride) {
    const float* row = sums.data + r * sums.stride;
    ForEachChunk(sums.columns, [&](auto chunk) HWY_ATTR {
      hwy::Prefetch(to + 4 * stride + chunk.at);
      const Vector sum = bias ? hn::Add(chunk.Load(row), chunk.Load(bias)) : chunk.Load(row);
      chunk.Store(relu ? Rectify(sum) : sum, to);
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
void Interleave(const Bf16* even, const Bf16* odd, int64_t count, int64_t width, int64_t step,
                Pair* to) {
  HWY_DYNAMIC_DISPATCH(Interleave)(even, odd, count, width, step, to);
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
