#include <algorithm>

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/staged_floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/pool.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"
#include "ops/defs/pool.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// The part of one output pixel's window that lies on the image.
struct Clipped {
  Range rows;
  Range columns;
  // Of the window's top left corner, in elements from the image's start. It may lie on the padding.
  int64_t corner;
};

// Calls visit(index of the output pixel's first channel, its Clipped window). kIs2x2 promises 2x2
// windows without padding, which lets the compiler unroll the loops over a window.
template <bool kIs2x2, class Visit>
HWY_INLINE void ForEachWindow(const Geometry& geometry, const Visit& visit) {
  const Geometry g = geometry;
  const Window& window = g.window;
  int64_t output = 0;
  for (int64_t row = 0; row < g.output.height; ++row) {
    const int64_t top = row * window.stride.height - window.padding.height;
    for (int64_t column = 0; column < g.output.width; ++column, output += g.input_channels) {
      const int64_t left = column * window.stride.width - window.padding.width;
      Clipped clipped = {{0, 2}, {0, 2}, (top * g.input.width + left) * g.input_channels};
      if constexpr (!kIs2x2) {
        clipped.rows = {std::max<int64_t>(0, -top),
                        std::min(window.kernel.height, g.input.height - top)};
        clipped.columns = {std::max<int64_t>(0, -left),
                           std::min(window.kernel.width, g.input.width - left)};
      }
      visit(output, clipped);
    }
  }
}

template <bool kIs2x2, class T>
void PoolImage(const Geometry& g, bool relu, const T* x, T* y, int32_t* argmax) {
  const int64_t channels = g.input_channels;
  const int64_t row_stride = g.input.width * channels;
  const int64_t kernel_width = kIs2x2 ? 2 : g.window.kernel.width;
  ForEachWindow<kIs2x2>(g, [=](int64_t output, const Clipped& window) HWY_ATTR {
    ForEachVector(0, channels, [&](auto d, int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> di;
      const auto load = [&](int64_t r, int64_t c) HWY_ATTR {
        return Read(d, x + (window.corner + r * row_stride + c * channels + channel));
      };
      const auto place = [&](int64_t r, int64_t c) HWY_ATTR {
        return hn::Set(di, static_cast<int32_t>(r * kernel_width + c));
      };
      auto largest = load(window.rows.begin, window.columns.begin);
      auto where = place(window.rows.begin, window.columns.begin);
      for (int64_t r = window.rows.begin; r < window.rows.end; ++r) {
        for (int64_t c = window.columns.begin; c < window.columns.end; ++c) {
          if (kIs2x2 && r + c == 0) continue;
          const auto value = load(r, c);
          const auto wins = hn::Or(hn::Gt(value, largest), hn::IsNaN(value));
          largest = hn::IfThenElse(wins, value, largest);
          where = hn::IfThenElse(hn::RebindMask(di, wins), place(r, c), where);
        }
      }
      Write(relu ? Rectify(largest) : largest, d, y + output + channel);
      hn::StoreU(where, di, argmax + output + channel);
    });
  });
}

// With kIs2x2 the windows must not overlap, and each element is stored once.
template <bool kIs2x2, class T, class Sum>
void UnpoolImage(const Geometry& g, const T* dy, const int32_t* argmax, Sum* dx) {
  const int64_t channels = g.input_channels;
  const int64_t row_stride = g.input.width * channels;
  const int64_t kernel_width = kIs2x2 ? 2 : g.window.kernel.width;
  if (!kIs2x2 || g.input.area() != 4 * g.output.area()) std::fill_n(dx, g.input_size(), 0);
  ForEachWindow<kIs2x2>(g, [=](int64_t output, const Clipped& window) HWY_ATTR {
    ForEachVector(0, channels, [&](auto d, int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> di;
      const auto gradient = Read(d, dy + output + channel);
      const auto where = hn::LoadU(di, argmax + output + channel);
      for (int64_t r = window.rows.begin; r < window.rows.end; ++r) {
        for (int64_t c = window.columns.begin; c < window.columns.end; ++c) {
          const auto here = hn::Eq(where, hn::Set(di, static_cast<int32_t>(r * kernel_width + c)));
          const auto share = hn::IfThenElseZero(hn::RebindMask(d, here), gradient);
          Sum* out = dx + (window.corner + r * row_stride + c * channels + channel);
          Write(kIs2x2 ? share : hn::Add(Read(d, out), share), d, out);
        }
      }
    });
  });
}

bool Is2x2(const Geometry& g) {
  const Window& window = g.window;
  return g.output == Extent{g.input.height / 2, g.input.width / 2} &&
         window.kernel == Extent{2, 2} && window.stride == window.kernel &&
         window.padding == Extent{0, 0};
}

template <class T>
TiledKernel PoolOf(const Geometry& g, bool relu) {
  const auto pool = Is2x2(g) ? PoolImage<true, T> : PoolImage<false, T>;
  return {.run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(g.samples, [&](int64_t sample, float*) {
      const int64_t output = sample * g.output_size();
      pool(g, relu, at.input<T>(0) + sample * g.input_size(), at.output<T>(0) + output,
           at.output<int32_t>(1) + output);
    });
  }};
}

template <class T>
TiledKernel UnpoolOf(const Geometry& g, DType storage) {
  const bool is_2x2 = Is2x2(g);
  const StagedFloats images(storage, g.input_size());
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(g.samples, [&](int64_t sample, float* scratch) {
      const T* dy = at.input<T>(0) + sample * g.output_size();
      const int32_t* argmax = at.input<int32_t>(1) + sample * g.output_size();
      if (is_2x2)
        return UnpoolImage<true>(g, dy, argmax, at.output<T>(0) + sample * g.input_size());
      images.Write(at.outputs[0], sample, scratch,
                   [&](float* dx) { UnpoolImage<false>(g, dy, argmax, dx); });
    });
  };
  return {.scratch_floats = is_2x2 ? 0 : images.scratch_floats(), .run = run};
}

TiledKernel BuildPool(const Geometry& g, bool relu, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return PoolOf<T>(g, relu); });
}

TiledKernel BuildUnpool(const Geometry& g, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return UnpoolOf<T>(g, types.inputs[0].dtype); });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildPool);
template <>
Built Build(const MaxPool2d& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.inputs[0], types.outputs[0]);
  return HWY_DYNAMIC_DISPATCH(BuildPool)(g, op.relu, types);
}

HWY_EXPORT(BuildUnpool);
template <>
Built Build(const MaxPool2dGrad& op, const Signature& types) {
  const Geometry g = GeometryOf(op.window, types.outputs[0], types.inputs[0]);
  return HWY_DYNAMIC_DISPATCH(BuildUnpool)(g, types);
}

}  // namespace lockstep::ops::cpu
#endif
