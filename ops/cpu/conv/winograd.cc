#include "ops/cpu/conv/winograd.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "ops/cpu/gemm/gemm.h"
#include "ops/cpu/gemm/multiply.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv/winograd.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace winograd {
namespace {

// Whichever is smaller, the weights or the inputs, is transformed once for all tiles. A tile
// transforms its own part of the other: a block of squares, or a few output channels.
template <int kTaps>
class Convolution {
 public:
  Convolution(const Geometry& g, bool relu, bool backward, DType images)
      : in_(Squares::Input(g)),
        out_(Squares::Output(g)),
        relu_(relu),
        backward_(backward),
        images_(images),
        shares_weights_(in_.count >= out_.channels),
        width_(GemmPanelWidth()),
        columns_(RoundUp(shares_weights_ ? out_.channels : 32, width_)),
        rows_(RowsOfBlock()),
        weight_place_(PaddedStride(in_.channels * columns_)),
        input_row_(RoundUpToCacheLine(in_.channels)),
        input_place_(PaddedStride(rows_ * input_row_)),
        product_place_(PaddedStride(rows_ * columns_)),
        zeros_(std::max(in_.channels, out_.channels)) {}

  TiledKernel Kernel() const {
    const int64_t weights = kPlaces * weight_place_;
    const int64_t inputs = kPlaces * input_place_;
    const int64_t temporary = std::max(kPlaces * product_place_ + columns_,  //
                                       kTaps * kTaps * in_.channels * width_);
    if (shares_weights_) return {weights, inputs + temporary, *this};
    return {blocks() * inputs, weights + temporary, *this};
  }

  void operator()(const Operands& at, const Tiles& tiles) const {
    auto* shared = at.workspace.As<float>();
    if (shares_weights_) {
      tiles.ForEach(columns_ / width_, [&](int64_t panel, float* scratch) {
        TransformWeights(at.input(1), Piece(out_.channels, width_, panel), scratch,
                         shared + panel * width_ * in_.channels);
      });
      tiles.ForEach(blocks(), [&](int64_t block, float* inputs) {
        TransformInputs(at.input(0), block, inputs);
        Finish(at, block, {0, out_.channels}, inputs, shared, inputs + kPlaces * input_place_);
      });
      return;
    }
    const auto inputs = [&](int64_t block) { return shared + block * kPlaces * input_place_; };
    tiles.ForEach(blocks(), [&](int64_t block, float*) {
      TransformInputs(at.input(0), block, inputs(block));
    });
    tiles.ForEach(CeilDiv(out_.channels, columns_), [&](int64_t tile, float* weights) {
      const Range columns = Piece(out_.channels, columns_, tile);
      float* temporary = weights + kPlaces * weight_place_;
      for (int64_t first = columns.begin; first < columns.end; first += width_) {
        TransformWeights(at.input(1), {first, std::min(first + width_, columns.end)}, temporary,
                         weights + (first - columns.begin) * in_.channels);
      }
      for (int64_t block = 0; block < blocks(); ++block) {
        Finish(at, block, columns, inputs(block), weights, temporary);
      }
    });
  }

 private:
  static constexpr int kOut = kSide + 1 - kTaps;

  // Each block reads all the weights, so blocks are larger when the weights outgrow the cache.
  int64_t RowsOfBlock() const {
    return EvenSize(in_.count, in_.channels * out_.channels > int64_t{128} * 128 ? 48 : 24, 6);
  }

  int64_t blocks() const { return CeilDiv(in_.count, rows_); }

  // Transforms the weights of one panel of output channels. `taps` is scratch memory.
  HWY_NOINLINE void TransformWeights(const float* weight, Range columns, float* taps,
                                     float* to) const {
    constexpr int kArea = kTaps * kTaps;
    const int64_t depth = in_.channels;
    const int64_t size = depth * width_;
    if (backward_) {
      // The stored weight's two channel axes are swapped, and its window is rotated by 180 degrees.
      const int64_t stored = out_.channels;
      for (int64_t tap = 0; tap < kArea; ++tap) {
        PackPanels({weight + tap * stored + columns.begin, kArea * stored, depth, columns.size()},
                   width_, taps + (kArea - 1 - tap) * size);
      }
    } else {
      const int64_t patch = kArea * depth;
      PackPanelsTransposed({weight + columns.begin * patch, patch, columns.size(), patch}, width_,
                           taps);
    }
    const int64_t step = weight_place_;
    for (int64_t i = 0; i < size; i += kLanes) {
      float* place = to + i;
      Transform<ForwardTransform<kTaps, true>>(
          [&](int tap) HWY_ATTR { return hn::LoadU(Full(), taps + tap * size + i); },
          [&](int, Vector value) HWY_ATTR {
            hn::StoreU(value, Full(), place);
            place += step;
          });
    }
  }

  void TransformInputs(const float* x, int64_t block, float* to) const {
    TransformImages<InputRule>(in_, Piece(in_.count, rows_, block), {0, in_.channels}, {x, images_},
                               zeros_.data(), {to, input_place_, input_row_});
  }

  void Finish(const Operands& at, int64_t block, Range columns, const float* inputs,
              const float* weights, float* products) const {
    const Range squares = Piece(in_.count, rows_, block);
    for (int place = 0; place < kPlaces; ++place, inputs += input_place_) {
      MultiplyPanels({squares.size(), columns.size(), in_.channels}, {inputs, input_row_},
                     weights + place * weight_place_, {products + place * product_place_, columns_},
                     {inputs + input_place_, static_cast<size_t>(input_place_)});
    }
    if (images_ == DType::kBf16) return WriteOutputs<Bf16>(at, squares, columns, products);
    WriteOutputs<float>(at, squares, columns, products);
  }

  template <class T>
  HWY_NOINLINE void WriteOutputs(const Operands& at, Range squares, Range columns,
                                 float* products) const {
    const float* bias = (at.input(2) != nullptr ? at.input(2) : zeros_.data()) + columns.begin;
    const int64_t step = product_place_;
    const bool relu = relu_;
    out_.ForEach<kOut>(squares, at.output<T>(0) + columns.begin,
                       reinterpret_cast<T*>(products + kPlaces * step),
                       [&](int64_t row, const auto& pixels, const auto& next) HWY_ATTR {
                         ForEachChunk(columns.size(), [&](auto chunk) HWY_ATTR {
                           const float* first = products + row * columns_ + chunk.at;
                           if (chunk.at % 16 == 0) {
#pragma GCC unroll 16
                             for (const T* pixel : next) hwy::Prefetch(pixel + chunk.at);
#pragma GCC unroll 6
                             for (int i = 0; i < kPlaces; ++i) hwy::Prefetch(first + i * step + 32);
                           }
                           const Vector shift = chunk.Load(bias);
                           Transform<InverseTransform<kOut, false>>(
                               [&](int i) HWY_ATTR { return hn::LoadU(Full(), first + i * step); },
                               [&](int i, Vector value) HWY_ATTR {
                                 value = hn::Add(value, shift);
                                 chunk.Store(relu ? Rectify(value) : value, pixels[i]);
                               });
                         });
                       });
  }

  Squares in_;
  Squares out_;
  bool relu_;
  bool backward_;
  DType images_;
  bool shares_weights_;
  int64_t width_;
  // The size of the products that a tile computes at a time.
  int64_t columns_;
  int64_t rows_;
  // In floats, from one place or row to the next.
  int64_t weight_place_;
  int64_t input_row_;
  int64_t input_place_;
  int64_t product_place_;
  std::vector<float> zeros_;
};

}  // namespace
}  // namespace winograd

namespace {

TiledKernel BuildWinograd(const Geometry& g, bool relu, bool backward, DType images) {
  if (g.window.kernel.height == 3)
    return winograd::Convolution<3>(g, relu, backward, images).Kernel();
  return winograd::Convolution<5>(g, relu, backward, images).Kernel();
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildWinograd);

int64_t WinogradCost(const Geometry& g) {
  const auto [kernel, stride, padding, dilation] = g.window;
  if ((kernel != Extent{3, 3} && kernel != Extent{5, 5}) || stride.area() * dilation.area() != 1) {
    return std::numeric_limits<int64_t>::max();
  }
  const int64_t side = 7 - kernel.height;
  const int64_t squares =
      g.samples * CeilDiv(g.output.height, side) * CeilDiv(g.output.width, side);
  // Transforming a value takes about as long as this many multiplications.
  constexpr int64_t kTransform = 20;
  const int64_t weights = g.input_channels * g.output_channels;
  const int64_t values = squares * (g.input_channels + g.output_channels) + weights;
  return 36 * (squares * weights + kTransform * values);
}

TiledKernel WinogradForward(const Geometry& g, bool relu, DType images) {
  return HWY_DYNAMIC_DISPATCH(BuildWinograd)(g, relu, false, images);
}

TiledKernel WinogradInputGrad(const Geometry& g, DType images) {
  return HWY_DYNAMIC_DISPATCH(BuildWinograd)(Reversed(g), false, true, images);
}

Geometry Reversed(const Geometry& g) {
  Window window = g.window;
  window.padding = {window.kernel.height - 1 - window.padding.height,
                    window.kernel.width - 1 - window.padding.width};
  return {window, g.samples, g.output, g.output_channels, g.input, g.input_channels};
}

}  // namespace lockstep::ops::cpu
#endif
