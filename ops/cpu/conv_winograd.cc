#include "ops/cpu/conv_winograd.h"

#include <algorithm>

#include "ops/cpu/multiply.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv_winograd.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// A square of 6x6 inputs gives one of 4x4 outputs. Each of its 36 places is a matrix product.
constexpr int64_t kIn = 6;
constexpr int64_t kOut = 4;
constexpr int64_t kPlaces = kIn * kIn;

// The polynomials are evaluated at 0, +-kNear, +-kFar and infinity. These points are exact in
// binary, and lose far fewer digits than the textbook's 1 and 2.
constexpr float kNear = 0.625F;
constexpr float kFar = 1.5F;
constexpr float kNear2 = kNear * kNear;
constexpr float kFar2 = kFar * kFar;

// a * x + y
HWY_INLINE Vector Axpy(float a, Vector x, Vector y) { return hn::MulAdd(hn::Set(Full(), a), x, y); }
HWY_INLINE Vector Times(float a, Vector x) { return hn::Mul(hn::Set(Full(), a), x); }

// The three transforms, along one axis.

struct InputRule {
  static constexpr int kFrom = kIn;
  static constexpr int kTo = kIn;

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

struct WeightRule {
  static constexpr int kFrom = 3;
  static constexpr int kTo = kIn;

  static HWY_INLINE void Apply(const Vector* x, Vector* y) {
    constexpr float kAtNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
    constexpr float kAtFar = 1 / (2 * kFar2 * (kFar2 - kNear2));
    const Vector near_even = Axpy(kNear2, x[2], x[0]);
    const Vector far_even = Axpy(kFar2, x[2], x[0]);
    y[0] = Times(1 / (kNear2 * kFar2), x[0]);
    y[1] = Times(kAtNear, Axpy(kNear, x[1], near_even));
    y[2] = Times(kAtNear, Axpy(-kNear, x[1], near_even));
    y[3] = Times(kAtFar, Axpy(kFar, x[1], far_even));
    y[4] = Times(kAtFar, Axpy(-kFar, x[1], far_even));
    y[5] = x[2];
  }
};

struct OutputRule {
  static constexpr int kFrom = kIn;
  static constexpr int kTo = kOut;

  static HWY_INLINE void Apply(const Vector* x, Vector* y) {
    const Vector near_even = hn::Add(x[1], x[2]);
    const Vector near_odd = hn::Sub(x[1], x[2]);
    const Vector far_even = hn::Add(x[3], x[4]);
    const Vector far_odd = hn::Sub(x[3], x[4]);
    y[0] = hn::Add(hn::Add(x[0], near_even), far_even);
    y[1] = Axpy(kNear, near_odd, Times(kFar, far_odd));
    y[2] = Axpy(kNear2, near_even, Times(kFar2, far_even));
    y[3] = Axpy(kNear2 * kNear, near_odd, Axpy(kFar2 * kFar, far_odd, x[5]));
  }
};

// A square of runs of floats.
template <class T>
struct Square {
  T* data;
  int64_t row_stride;
  int64_t column_stride;
};

// Applies a rule down the columns and then along the rows, for each of `length` floats of the runs.
template <class Rule, class Finish>
HWY_INLINE void Transform(Square<const float> from, Square<float> to, int64_t length,
                          const Finish& finish) {
  const Full d;
  for (int64_t i = 0; i < length; i += kLanes) {
    Vector half[Rule::kTo][Rule::kFrom];
    Vector x[Rule::kFrom];
    Vector y[Rule::kTo];
    for (int c = 0; c < Rule::kFrom; ++c) {
      const float* column = from.data + c * from.column_stride + i;
      for (int r = 0; r < Rule::kFrom; ++r) x[r] = hn::LoadU(d, column + r * from.row_stride);
      Rule::Apply(x, y);
      for (int r = 0; r < Rule::kTo; ++r) half[r][c] = y[r];
    }
    for (int r = 0; r < Rule::kTo; ++r) {
      Rule::Apply(half[r], y);
      float* row = to.data + r * to.row_stride + i;
      for (int c = 0; c < Rule::kTo; ++c)
        hn::StoreU(finish(y[c], i), d, row + c * to.column_stride);
    }
  }
}

template <class Rule>
HWY_NOINLINE void Transform(Square<const float> from, Square<float> to, int64_t length) {
  Transform<Rule>(from, to, length, [](Vector value, int64_t) HWY_ATTR { return value; });
}

// One convolution. Squares are numbered through all samples, and a tile takes a few in a row.
class Winograd {
 public:
  Winograd(const Geometry& g, bool relu, bool backward)
      : g_(g),
        relu_(relu),
        backward_(backward),
        grid_{CeilDiv(g.output.height, kOut), CeilDiv(g.output.width, kOut)},
        width_(PanelWidth(g.output_channels)),
        // An extra line each keeps the places out of one another's cache sets.
        weight_place_(g.input_channels * RoundUp(g.output_channels, width_) + 16),
        input_place_(kSquares * g.input_channels + 16),
        output_place_(kSquares * g.output_channels + 16),
        starts_(EvenRowStarts(kSquares, g.input_channels)) {}

  int64_t workspace_floats() const { return kPlaces * weight_place_; }
  int64_t scratch_floats() const {
    const int64_t edge = kPlaces * std::max(g_.input_channels, g_.output_channels);
    return std::max(kPlaces * (input_place_ + output_place_) + edge,
                    9 * g_.input_channels * width_);
  }

  void operator()(const Operands& at, const Tiles& tiles) const {
    auto* weights = at.workspace.As<float>();
    tiles.ForEach(CeilDiv(g_.output_channels, width_), [&](int64_t panel, float* scratch) {
      TransformWeights(at.input(1), Piece(g_.output_channels, width_, panel), scratch, weights);
    });
    const int64_t squares = g_.samples * grid_.area();
    tiles.ForEach(CeilDiv(squares, kSquares), [&](int64_t tile, float* scratch) {
      RunTile(Piece(squares, kSquares, tile), at, scratch);
    });
  }

 private:
  static constexpr int64_t kSquares = 12;

  struct Corner {
    int64_t sample;
    int64_t row;
    int64_t column;
  };

  Corner CornerOf(int64_t square) const {
    return {square / grid_.area(), square / grid_.width % grid_.height * kOut,
            square % grid_.width * kOut};
  }

  void TransformWeights(const float* weight, Range columns, float* taps, float* weights) const {
    const int64_t depth = g_.input_channels;
    const int64_t size = depth * width_;
    if (backward_) {
      // The stored weight's two channel axes trade roles, and its window turns half a circle.
      const int64_t stored = g_.output_channels;
      for (int64_t tap = 0; tap < 9; ++tap) {
        PackPanels({weight + tap * stored + columns.begin, 9 * stored, depth, columns.size()},
                   width_, taps + (8 - tap) * size);
      }
    } else {
      PackPanelsTransposed(
          {weight + columns.begin * 9 * depth, 9 * depth, columns.size(), 9 * depth}, width_, taps);
    }
    Transform<WeightRule>({taps, 3 * size, size},
                          {weights + columns.begin * depth, kIn * weight_place_, weight_place_},
                          size);
  }

  // Where the square's inputs lie: in the image, or if they reach past it, in `edge`.
  Square<const float> Inputs(Corner corner, const float* x, float* edge) const {
    const int64_t channels = g_.input_channels;
    const int64_t top = corner.row - g_.window.padding.height;
    const int64_t left = corner.column - g_.window.padding.width;
    const Range rows = {std::max<int64_t>(top, 0), std::min(top + kIn, g_.input.height)};
    const Range columns = {std::max<int64_t>(left, 0), std::min(left + kIn, g_.input.width)};
    const int64_t stride = g_.input.width * channels;
    const float* first = x + corner.sample * g_.input_size() + columns.begin * channels;
    if (rows.size() == kIn && columns.size() == kIn)
      return {first + top * stride, stride, channels};
    std::fill_n(edge, kPlaces * channels, 0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::copy_n(first + row * stride, columns.size() * channels,
                  edge + ((row - top) * kIn + columns.begin - left) * channels);
    }
    return {edge, kIn * channels, channels};
  }

  HWY_NOINLINE void WriteOutputs(Corner corner, const float* products, const Operands& at,
                                 float* edge) const {
    const int64_t channels = g_.output_channels;
    const int64_t stride = g_.output.width * channels;
    float* y = at.output(0) + corner.sample * g_.output_size() + corner.row * stride +
               corner.column * channels;
    const Extent inside = {std::min(kOut, g_.output.height - corner.row),
                           std::min(kOut, g_.output.width - corner.column)};
    const bool whole = inside.area() == kOut * kOut;
    const auto finish = [bias = at.input(2), relu = relu_](Vector value, int64_t i) HWY_ATTR {
      if (bias != nullptr) value = hn::Add(value, hn::LoadU(Full(), bias + i));
      return relu ? Rectify(value) : value;
    };
    Transform<OutputRule>({products, kIn * output_place_, output_place_},
                          {whole ? y : edge, whole ? stride : kOut * channels, channels}, channels,
                          finish);
    for (int64_t row = 0; !whole && row < inside.height; ++row) {
      std::copy_n(edge + row * kOut * channels, inside.width * channels, y + row * stride);
    }
  }

  void RunTile(Range squares, const Operands& at, float* scratch) const {
    float* inputs = scratch;
    float* products = inputs + kPlaces * input_place_;
    float* edge = products + kPlaces * output_place_;
    for (int64_t i = 0; i < squares.size(); ++i) {
      Transform<InputRule>(Inputs(CornerOf(squares.begin + i), at.input(0), edge),
                           {inputs + i * g_.input_channels, kIn * input_place_, input_place_},
                           g_.input_channels);
    }
    for (int64_t place = 0; place < kPlaces; ++place) {
      Multiply({.a = inputs + place * input_place_,
                .row_starts = std::span(starts_).first(squares.size()),
                .walk = {g_.input_channels},
                .panels = at.workspace.As<float>() + place * weight_place_,
                .panel_width = width_,
                .columns = g_.output_channels,
                .c = products + place * output_place_,
                .c_stride = g_.output_channels});
    }
    for (int64_t i = 0; i < squares.size(); ++i) {
      WriteOutputs(CornerOf(squares.begin + i), products + i * g_.output_channels, at, edge);
    }
  }

  Geometry g_;
  bool relu_;
  bool backward_;
  Extent grid_;
  int64_t width_;
  // In floats, from one place's matrix to the next.
  int64_t weight_place_;
  int64_t input_place_;
  int64_t output_place_;
  std::vector<int32_t> starts_;
};

TiledKernel BuildWinograd(const Geometry& g, bool relu, bool backward) {
  const Winograd kernel(g, relu, backward);
  return {kernel.workspace_floats(), kernel.scratch_floats(), kernel};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildWinograd);

TiledKernel WinogradForward(const Geometry& g, bool relu) {
  return HWY_DYNAMIC_DISPATCH(BuildWinograd)(g, relu, false);
}

// The gradient is itself a convolution, of dy, with the padding that is left of 2.
TiledKernel WinogradInputGrad(const Geometry& g) {
  Window window = g.window;
  window.padding = {2 - window.padding.height, 2 - window.padding.width};
  const Geometry reversed = {window,  g.samples,       g.output, g.output_channels,
                             g.input, g.input_channels};
  return HWY_DYNAMIC_DISPATCH(BuildWinograd)(reversed, false, true);
}

}  // namespace lockstep::ops::cpu
#endif
