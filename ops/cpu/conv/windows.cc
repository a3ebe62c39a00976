#include "ops/cpu/conv/windows.h"

#include <algorithm>
#include <array>

#include <hwy/cache_control.h>

#include "ops/cpu/gemm/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv/windows.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kMaxColumns = 512;

// A window's columns, as runs of floats that are adjacent in the image.
class Runs {
 public:
  Runs(const Geometry& g, Range columns, int64_t group = 0) : g_(g) {
    const auto [kernel, stride, padding, dilation] = g.window;
    const int64_t taps = dilation.width == 1 && g.groups == 1 ? kernel.width : 1;
    const int64_t length = taps * g.input_channels / g.groups;
    for (int64_t column = columns.begin; column < columns.end;) {
      const int64_t tap = column / length * taps;
      const int64_t end = std::min(columns.end, (column / length + 1) * length);
      runs_[count_++] = {column - columns.begin, end - column, tap / kernel.width * dilation.height,
                         tap % kernel.width * dilation.width * g.input_channels + group * length +
                             column % length};
      column = end;
    }
  }

  // Calls visit(row, column, offset in the images, length) for the part of each run that is inside
  // the image. If any of the run is padding, it first calls outside(row, column, length).
  template <class Visit, class Outside>
  HWY_INLINE void ForEach(Range pixels, const Visit& visit, const Outside& outside) const {
    const Geometry g = g_;
    const int64_t width = g.input.width * g.input_channels;
    int64_t sample = pixels.begin / g.output.area();
    int64_t down = pixels.begin / g.output.width % g.output.height;
    int64_t across = pixels.begin % g.output.width;
    for (int64_t row = 0; row < pixels.size(); ++row) {
      const int64_t top = down * g.window.stride.height - g.window.padding.height;
      const int64_t left =
          (across * g.window.stride.width - g.window.padding.width) * g.input_channels;
      for (const Run& run : std::span(runs_).first(count_)) {
        const int64_t y = top + run.down;
        const int64_t x = left + run.across;
        const int64_t start = (sample * g.input.height + y) * width;
        const bool meets = y >= 0 && y < g.input.height;
        if (HWY_LIKELY(meets && x >= 0 && x + run.length <= width)) {
          visit(row, run.column, start + x, run.length);
          continue;
        }
        outside(row, run.column, run.length);
        const Range inside = Overlap({x, x + run.length}, {0, meets ? width : 0});
        if (inside.size() == 0) continue;
        visit(row, run.column + inside.begin - x, start + inside.begin, inside.size());
      }
      if (++across < g.output.width) continue;
      across = 0;
      if (++down < g.output.height) continue;
      down = 0;
      ++sample;
    }
  }

  // The prefetch distance, in elements: a few windows further along the row.
  int64_t ahead() const {
    const int64_t step = g_.window.stride.width * g_.input_channels;
    return step * std::max<int64_t>(2, 256 / step);
  }

 private:
  struct Run {
    int64_t column;
    int64_t length;
    // From the window's corner, in rows and in floats.
    int64_t down;
    int64_t across;
  };

  const Geometry& g_;
  std::array<Run, kMaxColumns> runs_;
  size_t count_ = 0;
};

template <class T>
HWY_INLINE void Gather(const Runs& runs, Range pixels, const T* images, T* to, int64_t stride) {
  const auto copy = [=, ahead = runs.ahead()](int64_t row, int64_t column, int64_t place,
                                              int64_t length) HWY_ATTR {
    const T* in = images + place;
    T* out = to + row * stride + column;
    const auto in_vectors = [&](auto d) HWY_ATTR {
      constexpr int64_t kSize = hn::MaxLanes(decltype(d)());
      for (int64_t i = 0; i + kSize < length; i += kSize) {
        hwy::Prefetch(in + ahead + i);
        hn::StoreU(hn::LoadU(d, in + i), d, out + i);
      }
      hn::StoreU(hn::LoadU(d, in + length - kSize), d, out + length - kSize);
    };
    if (length >= kLanes * static_cast<int64_t>(4 / sizeof(T)))
      return in_vectors(hn::ScalableTag<T>());
    if (length >= static_cast<int64_t>(16 / sizeof(T))) return in_vectors(hn::Full128<T>());
    if (length >= 2) return in_vectors(hn::FixedTag<T, 2>());
    *out = *in;
  };
  runs.ForEach(pixels, copy, [=](int64_t row, int64_t column, int64_t length) {
    std::fill_n(to + row * stride + column, length, 0);
  });
}

void GatherWindows(const Geometry& g, Range pixels, Range columns, const float* images, float* to,
                   int64_t stride) {
  Gather(Runs(g, columns), pixels, images, to, stride);
}

void GatherBf16(const Geometry& g, int64_t group, Range pixels, Range columns, const Bf16* images,
                Bf16* to, int64_t stride) {
  Gather(Runs(g, columns, group), pixels, images, to, stride);
}

void PackWindows(const Geometry& g, Range pixels, Range columns, const float* images, int64_t width,
                 float* panels) {
  constexpr int64_t kRows = 8;
  constexpr int64_t kStride = kLargestBlock.columns;
  alignas(64) float rows[kRows][kStride] = {};
  const Runs runs(g, columns);
  for (int64_t first = 0; first < pixels.size(); first += kRows) {
    const int64_t count = std::min(kRows, pixels.size() - first);
    Gather(runs, {pixels.begin + first, pixels.begin + first + count}, images, rows[0], kStride);
    for (int64_t column = 0; column < columns.size(); column += width) {
      float* out = panels + column * pixels.size() + first * width;
      for (int64_t i = 0; i < width; i += kLanes) {
        for (int64_t r = 0; r < count; ++r) {
          hn::StoreU(hn::Load(Full(), rows[r] + column + i), Full(), out + r * width + i);
        }
      }
    }
  }
}

void AddWindows(const Geometry& g, int64_t group, Range pixels, Range columns, const float* from,
                int64_t stride, float* images) {
  const Runs runs(g, columns, group);
  const auto add = [=, ahead = runs.ahead()](int64_t row, int64_t column, int64_t place,
                                             int64_t length) HWY_ATTR {
    const float* in = from + row * stride + column;
    float* out = images + place;
    ForEachVector(0, length, [=](auto d, int64_t i) HWY_ATTR {
      hwy::Prefetch(out + ahead + i);
      hn::StoreU(hn::Add(hn::LoadU(d, out + i), hn::LoadU(d, in + i)), d, out + i);
    });
  };
  runs.ForEach(pixels, add, [](int64_t, int64_t, int64_t) {});
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(GatherWindows);
void GatherWindows(const Geometry& g, Range pixels, Range columns, const float* images, float* to,
                   int64_t stride) {
  HWY_DYNAMIC_DISPATCH(GatherWindows)(g, pixels, columns, images, to, stride);
}

HWY_EXPORT(GatherBf16);
void GatherWindows(const Geometry& g, int64_t group, Range pixels, Range columns,
                   const Bf16* images, Bf16* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(GatherBf16)(g, group, pixels, columns, images, to, stride);
}

HWY_EXPORT(PackWindows);
void PackWindows(const Geometry& g, Range pixels, Range columns, const float* images, int64_t width,
                 float* panels) {
  HWY_DYNAMIC_DISPATCH(PackWindows)(g, pixels, columns, images, width, panels);
}

HWY_EXPORT(AddWindows);
void AddWindows(const Geometry& g, int64_t group, Range pixels, Range columns, const float* from,
                int64_t stride, float* images) {
  HWY_DYNAMIC_DISPATCH(AddWindows)(g, group, pixels, columns, from, stride, images);
}

}  // namespace lockstep::ops::cpu
#endif
