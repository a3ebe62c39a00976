// Included once for each instruction set, so the guard toggles.
#if defined(LOCKSTEP_OPS_CPU_WINOGRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_WINOGRAD_INL_H_
#undef LOCKSTEP_OPS_CPU_WINOGRAD_INL_H_
#else
#define LOCKSTEP_OPS_CPU_WINOGRAD_INL_H_
#endif

#include <array>

#include <hwy/cache_control.h>

#include "ops/core/dtype.h"
#include "ops/core/window.h"
#include "ops/cpu/runtime/simd-inl.h"

// Winograd's transforms. A square of 6x6 inputs gives one of 4x4 outputs under a 3x3 window, or of
// 2x2 under a 5x5 one. Once transformed, each of its 36 places is a matrix product of its own.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE::winograd {

inline constexpr int kSide = 6;
inline constexpr int kPlaces = kSide * kSide;

// Polynomials are evaluated at 0, +-kNear, +-kFar and infinity. These points are exact in binary,
// and lose far fewer digits than the textbook's 1 and 2.
inline constexpr float kNear = 0.625F;
inline constexpr float kFar = 1.5F;
inline constexpr float kNear2 = kNear * kNear;
inline constexpr float kFar2 = kFar * kFar;

// Lagrange's denominators, which the weights carry.
inline constexpr float kAtZero = 1 / (kNear2 * kFar2);
inline constexpr float kAtNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
inline constexpr float kAtFar = 1 / (2 * kFar2 * (kFar2 - kNear2));

// a * x + y
HWY_INLINE Vector Axpy(double a, Vector x, Vector y) { return hn::MulAdd(Splat(a), x, y); }
HWY_INLINE Vector Times(double a, Vector x) { return a == 1 ? x : hn::Mul(Splat(a), x); }

// The rules work along one axis.

struct InputRule {
  static constexpr int kFrom = kSide;
  static constexpr int kTo = kSide;

  static HWY_INLINE void Apply(const Vector* x, Vector* y) {
    const Vector near_even = Axpy(-kFar2, x[2], x[4]);
    const Vector near_odd = Axpy(-kFar2, x[1], x[3]);
    const Vector far_even = Axpy(-kNear2, x[2], x[4]);
    const Vector far_odd = Axpy(-kNear2, x[1], x[3]);
    y[0] = Axpy(-kNear2, Axpy(-kFar2, x[0], x[2]), near_even);
    y[1] = Axpy(kNear, near_odd, near_even);
    y[2] = Axpy(-kNear, near_odd, near_even);
    y[3] = Axpy(kFar, far_odd, far_even);
    y[4] = Axpy(-kFar, far_odd, far_even);
    y[5] = Axpy(-kNear2, near_odd, Axpy(-kFar2, x[3], x[5]));
  }
};

// From a polynomial's coefficients to its values: for weights, and for gradients of outputs.
template <int kCount, bool kWeights>
struct ForwardTransform {
  static constexpr int kFrom = kCount;
  static constexpr int kTo = kSide;

  static HWY_INLINE void Apply(const Vector* x, Vector* y) {
    const auto pair = [&](float point, float scale, Vector* values) HWY_ATTR {
      Vector parts[2] = {x[0], x[1]};
#pragma GCC unroll 4
      for (int i = 2; i < kCount; ++i)
        parts[i % 2] = Axpy(Power(point, i & ~1), x[i], parts[i % 2]);
      const Vector even = Times(scale, parts[0]);
      values[0] = Axpy(scale * point, parts[1], even);
      values[1] = hn::NegMulAdd(Splat(scale * point), parts[1], even);
    };
    y[0] = Times(kWeights ? kAtZero : 1, x[0]);
    pair(kNear, kWeights ? kAtNear : 1, y + 1);
    pair(kFar, kWeights ? kAtFar : 1, y + 3);
    y[5] = x[kCount - 1];
  }
};

// The transpose of ForwardTransform: for outputs, and for gradients of weights.
template <int kCount, bool kWeights>
struct InverseTransform {
  static constexpr int kFrom = kSide;
  static constexpr int kTo = kCount;

  static HWY_INLINE void Apply(const Vector* x, Vector* y) {
    const Vector near[2] = {hn::Add(x[1], x[2]), hn::Sub(x[1], x[2])};
    const Vector far[2] = {hn::Add(x[3], x[4]), hn::Sub(x[3], x[4])};
#pragma GCC unroll 5
    for (int i = 0; i < kCount; ++i) {
      const double of_near = (kWeights ? kAtNear : 1) * Power(kNear, i);
      const double of_far = (kWeights ? kAtFar : 1) * Power(kFar, i);
      const Vector rest = i + 1 == kCount ? Axpy(of_far, far[i % 2], x[5])  //
                                          : Times(of_far, far[i % 2]);
      y[i] = Axpy(of_near, near[i % 2], rest);
    }
    y[0] = Axpy(kWeights ? kAtZero : 1, x[0], y[0]);
  }
};

// Applies a rule down the columns of a square of vectors, and then along its rows. They come from
// load(index) and go to store(index, vector), numbered row by row.
template <class Rule, class Load, class Store>
HWY_INLINE void Transform(const Load& load, const Store& store) {
  Vector half[Rule::kTo][Rule::kFrom];
  Vector x[Rule::kFrom];
  Vector y[Rule::kTo];
#pragma GCC unroll 6
  for (int c = 0; c < Rule::kFrom; ++c) {
#pragma GCC unroll 6
    for (int r = 0; r < Rule::kFrom; ++r) x[r] = load(r * Rule::kFrom + c);
    Rule::Apply(x, y);
#pragma GCC unroll 6
    for (int r = 0; r < Rule::kTo; ++r) half[r][c] = y[r];
  }
#pragma GCC unroll 6
  for (int r = 0; r < Rule::kTo; ++r) {
    Rule::Apply(half[r], y);
#pragma GCC unroll 6
    for (int c = 0; c < Rule::kTo; ++c) store(r * Rule::kTo + c, y[c]);
  }
}

// Images, cut into squares (the literature's tiles) that are numbered through all samples.
struct Squares {
  // Those of a convolution's input and of its output.
  static Squares Input(const Geometry& g) {
    return Cut(g, g.input, g.input_channels, g.window.padding);
  }
  static Squares Output(const Geometry& g) { return Cut(g, g.output, g.output_channels, {0, 0}); }

  // Where each pixel of a square lies. Those beyond the image lie at `outside`.
  template <int kWidth, class T>
  HWY_INLINE std::array<T*, kWidth * kWidth> Locate(int64_t square, T* images, T* outside) const {
    const int64_t top = square / grid.width % grid.height * step - padding.height;
    const int64_t left = square % grid.width * step - padding.width;
    const int64_t corner = (square / grid.area() * image.height + top) * image.width + left;
    std::array<T*, kWidth * kWidth> pixels;
    for (int r = 0; r < kWidth; ++r) {
      const uint64_t width =
          static_cast<uint64_t>(top + r) < static_cast<uint64_t>(image.height) ? image.width : 0;
      for (int c = 0; c < kWidth; ++c) {
        const bool inside = static_cast<uint64_t>(left + c) < width;
        pixels[r * kWidth + c] =
            inside ? images + (corner + r * image.width + c) * channels : outside;
      }
    }
    return pixels;
  }

  // Calls body(index in `range`, its pixels, the next square's pixels).
  template <int kWidth, class T, class Body>
  HWY_INLINE void ForEach(Range range, T* images, T* outside, const Body& body) const {
    std::array<T*, kWidth * kWidth> pixels[2] = {Locate<kWidth>(range.begin, images, outside)};
    for (int64_t i = 0; i < range.size(); ++i) {
      pixels[~i & 1] = Locate<kWidth>(std::min(range.begin + i + 1, count - 1), images, outside);
      body(i, pixels[i & 1], pixels[~i & 1]);
    }
  }

  int64_t count;
  Extent grid;
  int64_t step;
  Extent image;
  int64_t channels;
  Extent padding;

 private:
  static Squares Cut(const Geometry& g, Extent image, int64_t channels, Extent padding) {
    const int64_t step = kSide + 1 - g.window.kernel.height;
    const Extent grid = {CeilDiv(g.output.height, step), CeilDiv(g.output.width, step)};
    return {g.samples * grid.area(), grid, step, image, channels, padding};
  }
};

// The 36 matrices of some transformed squares, with a row for each square. The columns come in
// panels.
struct Places {
  float* data;
  int64_t place_step;
  int64_t row_step;
  // A power of two.
  int64_t panel_width = int64_t{1} << 40;
  int64_t panel_rows = 0;

  HWY_INLINE float* At(int64_t row, int64_t column) const {
    const int64_t within = column & (panel_width - 1);
    return data + row * row_step + (column - within) * panel_rows + within;
  }
};

// Transforms these squares and channels of `images`. `zeros` has one for each channel.
template <class Rule, class T>
HWY_NOINLINE void TransformStored(const Squares& squares, Range range, Range channels,
                                  const T* images, const T* zeros, const Places to) {
  squares.ForEach<Rule::kFrom>(range, images + channels.begin, zeros,
                               [&](int64_t row, const auto& pixels, const auto& next) HWY_ATTR {
                                 ForEachChunk(channels.size(), [&](auto chunk) HWY_ATTR {
                                   float* place = to.At(row, chunk.at);
                                   if (chunk.at % 16 == 0) {
#pragma GCC unroll 36
                                     for (const T* pixel : next) hwy::Prefetch(pixel + chunk.at);
#pragma GCC unroll 6
                                     for (int i = 0; i < kPlaces; ++i)
                                       hwy::Prefetch(place + i * to.place_step + 32);
                                   }
                                   Transform<Rule>([&](int i)
                                                       HWY_ATTR { return chunk.Load(pixels[i]); },
                                                   [&](int, Vector value) HWY_ATTR {
                                                     hn::StoreU(value, Full(), place);
                                                     place += to.place_step;
                                                   });
                                 });
                               });
}

template <class Rule>
void TransformImages(const Squares& squares, Range range, Range channels, Numbers images,
                     const float* zeros, const Places& to) {
  if (images.dtype != DType::kBf16)
    return TransformStored<Rule>(squares, range, channels, images.As<const float>(), zeros, to);
  TransformStored<Rule>(squares, range, channels, images.As<const Bf16>(),
                        reinterpret_cast<const Bf16*>(zeros), to);
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif
