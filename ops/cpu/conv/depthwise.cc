#include "ops/cpu/conv/depthwise.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/runtime/staged_floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv/depthwise.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// A few rows of an image, zero-padded so that inner loops need no bounds checks. It fits in cache.
struct Band {
  // Its first pixel is that of the image at `corner`, which may lie outside.
  void Fill(Numbers pixels, Extent corner, int64_t rows, float* scratch) const {
    const Range inside = Overlap({corner.width, corner.width + width}, {0, image.width});
    for (int64_t row = corner.height; row < corner.height + rows; ++row) {
      float* const end = scratch + stride();
      if (row >= 0 && row < image.height && inside.size() > 0) {
        scratch = std::fill_n(scratch, (inside.begin - corner.width) * channels, 0);
        const Numbers from = pixels.From((row * image.width + inside.begin) * channels);
        const int64_t count = inside.size() * channels;
        if (from.dtype == DType::kBf16) {
          ToFloats(from.As<Bf16>(), scratch, count);
        } else {
          std::copy_n(from.As<float>(), count, scratch);
        }
        scratch += count;
      }
      std::fill(scratch, end, 0);
      scratch = end;
    }
  }

  int64_t stride() const { return width * channels; }
  // How many rows to take at a time, not counting the halo that the windows add.
  int64_t height() const { return std::max<int64_t>(8, 4 * kStreamingTile / stride()); }

  Extent image;
  int64_t channels;
  int64_t width;
};

// Offsets in floats: from a window's first pixel, and into the result of WeightsByTap.
struct Tap {
  int64_t source;
  int64_t weight;
};

// A row of windows, and their results.
struct Line {
  const float* x;
  int64_t x_step;
  float* y;
  int64_t y_step;
  int64_t pixels;
  int64_t channels;
};

template <int kPixels>
HWY_INLINE void CorrelatePixels(const Line line, std::span<const Tap> taps, const float* weights,
                                const float* bias) {
  ForEachVector(0, line.channels, [=](auto d, int64_t c) HWY_ATTR {
    hn::Vec<decltype(d)> sums[kPixels];
    for (auto& sum : sums) sum = bias != nullptr ? hn::LoadU(d, bias + c) : hn::Zero(d);
    for (const Tap& tap : taps) {
      const auto weight = hn::LoadU(d, weights + tap.weight + c);
      const float* x = line.x + tap.source + c;
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i)
        sums[i] = hn::MulAdd(hn::LoadU(d, x + i * line.x_step), weight, sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) hn::StoreU(sums[i], d, line.y + i * line.y_step + c);
  });
}

// The last block of pixels overlaps the one before it.
template <int kPixels = 7>
void Correlate(const Line& line, std::span<const Tap> taps, const float* weights,
               const float* bias) {
  if constexpr (kPixels > 1) {
    if (line.pixels < kPixels) return Correlate<kPixels / 2>(line, taps, weights, bias);
  }
  for (int64_t next = 0; next < line.pixels; next += kPixels) {
    Line block = line;
    block.x += std::min(next, line.pixels - kPixels) * line.x_step;
    block.y += std::min(next, line.pixels - kPixels) * line.y_step;
    CorrelatePixels<kPixels>(block, taps, weights, bias);
  }
}

// Adds to the sums of the first kTaps taps. Here `line.y` is read: it is dy.
template <int kTaps>
HWY_INLINE void AddProducts(const Line line, const Tap* taps, float* sums) {
  ForEachVector(0, line.channels, [=](auto d, int64_t c) HWY_ATTR {
    hn::Vec<decltype(d)> own[kTaps];
    const float* x[kTaps];
#pragma GCC unroll 9
    for (int t = 0; t < kTaps; ++t) {
      own[t] = hn::LoadU(d, sums + taps[t].weight + c);
      x[t] = line.x + taps[t].source + c;
    }
    const float* dy = line.y + c;
    for (int64_t at = 0; at != line.pixels * line.x_step; at += line.x_step, dy += line.y_step) {
      const auto gradient = hn::LoadU(d, dy);
#pragma GCC unroll 9
      for (int t = 0; t < kTaps; ++t)
        own[t] = hn::MulAdd(hn::LoadU(d, x[t] + at), gradient, own[t]);
    }
#pragma GCC unroll 9
    for (int t = 0; t < kTaps; ++t) hn::StoreU(own[t], d, sums + taps[t].weight + c);
  });
}

void AddAllProducts(const Line& line, std::span<const Tap> taps, float* sums) {
  for (; taps.size() >= 9; taps = taps.subspan(9)) AddProducts<9>(line, taps.data(), sums);
  for (; taps.size() >= 7; taps = taps.subspan(7)) AddProducts<7>(line, taps.data(), sums);
  for (; taps.size() >= 4; taps = taps.subspan(4)) AddProducts<4>(line, taps.data(), sums);
  for (const Tap& tap : taps) AddProducts<1>(line, &tap, sums);
}

// The forward windows of one image, a row at a time.
class Windows {
 public:
  explicit Windows(const Geometry& g)
      : g_(g),
        band_{g.input, g.input_channels, g.window.Padded(g.input).width},
        rows_(std::min(g.output.height, CeilDiv(band_.height(), g.window.stride.height))) {
    const auto [kernel, stride, padding, dilation] = g.window;
    for (int64_t tap = 0; tap < kernel.area(); ++tap) {
      taps_.push_back({tap / kernel.width * dilation.height * band_.stride() +
                           tap % kernel.width * dilation.width * g.input_channels,
                       tap * g.input_channels});
    }
  }

  std::span<const Tap> taps() const { return taps_; }
  int64_t scratch_floats() const { return RoundUpToCacheLine(Covered(rows_) * band_.stride()); }

  // Calls visit(a line without its `y`, its row among those of all samples).
  template <class Visit>
  void ForEachLine(Numbers images, int64_t sample, float* scratch, const Visit& visit) const {
    const auto [kernel, stride, padding, dilation] = g_.window;
    const int64_t channels = g_.input_channels;
    for (int64_t row = 0; row < g_.output.height; ++row) {
      if (row % rows_ == 0) {
        band_.Fill(images.From(sample * g_.input_size()),
                   {row * stride.height - padding.height, -padding.width},
                   Covered(std::min(rows_, g_.output.height - row)), scratch);
      }
      visit(Line{scratch + row % rows_ * stride.height * band_.stride(), stride.width * channels,
                 nullptr, channels, g_.output.width, channels},
            sample * g_.output.height + row);
    }
  }

 private:
  int64_t Covered(int64_t rows) const {
    return (rows - 1) * g_.window.stride.height + g_.window.reach().height;
  }

  Geometry g_;
  Band band_;
  int64_t rows_;
  std::vector<Tap> taps_;
};

const float* WeightsByTap(const Geometry& g, const Operands& at) {
  Transpose({at.input(1), g.patch_size(), g.input_channels, g.patch_size()},
            at.workspace.As<float>(), g.input_channels);
  return at.workspace.As<float>();
}

TiledKernel BuildForward(const Geometry& g, bool relu, DType storage) {
  const Windows windows(g);
  const StagedFloats lines(storage, g.output.width * g.input_channels);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const float* weights = WeightsByTap(g, at);
    tiles.ForEach(g.samples, [&](int64_t sample, float* scratch) {
      windows.ForEachLine({at.input(0), storage}, sample, scratch, [&](Line line, int64_t row) {
        lines.Write(at.outputs[0], row, scratch + windows.scratch_floats(), [&](float* y) {
          line.y = y;
          Correlate(line, windows.taps(), weights, at.input(2));
          if (relu) RectifyInPlace(y, line.pixels * line.channels);
        });
      });
    });
  };
  return {g.patch_size() * g.input_channels, windows.scratch_floats() + lines.scratch_floats(),
          run};
}

// Input pixels that are a multiple of the stride apart (a phase) use the same taps, so each phase
// of dx is a correlation of dy.
TiledKernel BuildInputGrad(const Geometry& g, DType storage) {
  const Window window = g.window;
  const Extent stride = window.stride;
  const int64_t channels = g.input_channels;
  // How far back in dy a pixel's windows start.
  const Extent back = {CeilDiv(window.reach().height, stride.height),
                       CeilDiv(window.reach().width, stride.width)};
  const Extent ahead = {CeilDiv(window.padding.height, stride.height),
                        CeilDiv(window.padding.width, stride.width)};
  const Band band = {g.output, channels,
                     back.width + CeilDiv(g.input.width, stride.width) + ahead.width};
  const int64_t rows = std::min(band.height(), CeilDiv(g.input.height, stride.height));
  std::vector<std::vector<Tap>> phases(stride.area());
  for (int64_t tap = 0; tap < window.kernel.area(); ++tap) {
    const int64_t down = back.height * stride.height + window.padding.height -
                         tap / window.kernel.width * window.dilation.height;
    const int64_t across = back.width * stride.width + window.padding.width -
                           tap % window.kernel.width * window.dilation.width;
    const Extent cell = {CeilDiv(down, stride.height), CeilDiv(across, stride.width)};
    phases[(cell.height * stride.height - down) * stride.width + cell.width * stride.width - across]
        .push_back({cell.height * band.stride() + cell.width * channels, tap * channels});
  }
  const int64_t band_rows = back.height + rows + ahead.height;
  const int64_t band_floats = RoundUpToCacheLine(band_rows * band.stride());
  const StagedFloats lines(storage, g.input.width * channels);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const float* weights = WeightsByTap(g, at);
    tiles.ForEach(g.samples, [&](int64_t sample, float* scratch) {
      for (int64_t row = 0; row < g.input.height; ++row) {
        const int64_t cell = row / stride.height;
        if (row % (rows * stride.height) == 0) {
          band.Fill(Numbers{at.input(0), storage}.From(sample * g.output_size()),
                    {cell - back.height, -back.width}, band_rows, scratch);
        }
        lines.Write(
            at.outputs[0], sample * g.input.height + row, scratch + band_floats, [&](float* dx) {
              for (int64_t column = 0; column < std::min(stride.width, g.input.width); ++column) {
                Correlate({scratch + cell % rows * band.stride(), channels, dx + column * channels,
                           stride.width * channels, CeilDiv(g.input.width - column, stride.width),
                           channels},
                          phases[row % stride.height * stride.width + column], weights, nullptr);
              }
            });
      }
    });
  };
  return {g.patch_size() * channels, band_floats + lines.scratch_floats(), run};
}

TiledKernel BuildWeightGrad(const Geometry& g, DType storage) {
  const Windows windows(g);
  const int64_t size = g.patch_size() * g.input_channels;
  const StagedFloats lines(storage, g.output.width * g.input_channels);
  const int64_t parts = std::min(g.samples, kEnoughTiles / 2);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* sums = at.workspace.As<float>();
    tiles.ForEach(parts, [&](int64_t part, float* scratch) {
      std::fill_n(sums + part * size, size, 0);
      const Range samples = EvenPart(g.samples, parts, part);
      for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
        windows.ForEachLine({at.input(1), storage}, sample, scratch, [&](Line line, int64_t row) {
          line.y =
              const_cast<float*>(lines.Read(at.inputs[0], row, scratch + windows.scratch_floats()));
          AddAllProducts(line, windows.taps(), sums + part * size);
        });
      }
    });
    AddRows({sums + size, size, parts - 1, size}, sums, 0);
    Transpose({sums, g.input_channels, g.patch_size(), g.input_channels}, at.output(0),
              g.patch_size());
  };
  return {parts * size, windows.scratch_floats() + lines.scratch_floats(), run};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildForward);
TiledKernel DepthwiseForward(const Geometry& g, bool relu, DType storage) {
  return HWY_DYNAMIC_DISPATCH(BuildForward)(g, relu, storage);
}

HWY_EXPORT(BuildInputGrad);
TiledKernel DepthwiseInputGrad(const Geometry& g, DType storage) {
  return HWY_DYNAMIC_DISPATCH(BuildInputGrad)(g, storage);
}

HWY_EXPORT(BuildWeightGrad);
TiledKernel DepthwiseWeightGrad(const Geometry& g, DType storage) {
  return HWY_DYNAMIC_DISPATCH(BuildWeightGrad)(g, storage);
}

}  // namespace lockstep::ops::cpu
#endif
