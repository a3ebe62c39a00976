#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include <hwy/cache_control.h>

#include "ops/cpu/runtime/kernel.h"
#include "ops/defs/batch_norm_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/batch_norm.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/nn/unary.h"
#include "ops/cpu/runtime/simd-inl.h"
#include "ops/defs/batch_norm.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// The tensor as a matrix with a column for each channel, cut into tiles of rows.
struct Table {
  explicit Table(const TensorType& type)
      : channels(type.shape.back()),
        rows(type.elements() / channels),
        tile_rows(std::max<int64_t>(32, kStreamingTile / channels)),
        tiles(CeilDiv(rows, tile_rows)) {}

  // Three numbers a channel for each tile, and three more for the second pass.
  int64_t workspace_floats() const { return 3 * channels * (tiles + 1); }

  int64_t channels;
  int64_t rows;
  int64_t tile_rows;
  int64_t tiles;
};

// Short enough that the lines which one vector of channels touched are still cached for the next.
int64_t StripRows(int64_t channels) { return std::max<int64_t>(4, 512 / channels); }

// Calls body(tag, channel, rows) for each vector of channels and each strip of rows. The processor
// does not foresee that order, so the next strips of `streams` are fetched in step with it.
template <class T, class Body>
HWY_INLINE void ForEachStrip(int64_t channels, Range rows, std::array<const T*, 2> streams,
                             const Body& body) {
  const int64_t height = StripRows(channels);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    const Range run = {row, std::min(row + height, rows.end)};
    const int64_t upcoming = (row + 2 * height) * channels;
    int64_t fetched = 0;
    ForEachVector(0, channels, [&](auto d, int64_t c) HWY_ATTR {
      for (; fetched < (c + kLanes) * height; fetched += 64 / sizeof(T)) {
        for (const T* stream : streams) hwy::Prefetch(stream + upcoming + fetched);
      }
      body(d, c, run);
    });
  }
}

// For each channel, with e = x - centre: sums[c] += sum of u, sums[channels + c] += sum of u * e,
// where u is dy with kGradient, and e without. `next` is streamed beside x.
template <bool kGradient, class T, class Gradient>
void SumAround(const float* centre, const T* x, const Gradient* dy, const T* next, int64_t channels,
               Range rows, float* sums) {
  ForEachStrip<T>(channels, rows, {x, next}, [=](auto d, int64_t c, Range run) HWY_ATTR {
    const auto middle = hn::LoadU(d, centre + c);
    auto plain = hn::Zero(d);
    auto product = hn::Zero(d);
    for (int64_t i = run.begin * channels + c; i < run.end * channels; i += channels) {
      const auto e = hn::Sub(Read(d, x + i), middle);
      const auto u = kGradient ? Read(d, dy + i) : e;
      plain = hn::Add(plain, u);
      product = hn::MulAdd(u, e, product);
    }
    float* second = sums + channels;
    hn::StoreU(hn::Add(hn::LoadU(d, sums + c), plain), d, sums + c);
    hn::StoreU(hn::Add(hn::LoadU(d, second + c), product), d, second + c);
  });
}

// y = (x - mean) * factor + shift, for `rows` rows. `next` is streamed beside x.
struct Normaliser {
  template <class T, class Result>
  void operator()(const T* x, Result* y, const std::type_identity_t<T>* next, int64_t rows,
                  bool relu = false) const {
    ForEachStrip<T>(
        channels, {0, rows}, {x, next}, [=, *this](auto d, int64_t c, Range run) HWY_ATTR {
          const auto middle = hn::LoadU(d, mean + c);
          const auto slope = hn::LoadU(d, factor + c);
          const auto offset = hn::LoadU(d, shift + c);
          for (int64_t i = run.begin * channels + c; i < run.end * channels; i += channels) {
            const auto value = hn::MulAdd(hn::Sub(Read(d, x + i), middle), slope, offset);
            Write(relu ? Rectify(value) : value, d, y + i);
          }
        });
  }

  int64_t channels;
  const float* mean;
  const float* factor;
  const float* shift;
};

// Calls body(start, rows), so that an activation is computed while the next strips arrive.
template <class Body>
void ForEachStripOf(int64_t channels, Range rows, const Body& body) {
  const int64_t height = StripRows(channels);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    body(row * channels, std::min(height, rows.end - row));
  }
}

// The floats of a strip.
int64_t StripFloats(int64_t channels) { return RoundUpToCacheLine(StripRows(channels) * channels); }

template <class T>
void Normalise(const Table& table, const float* mean, const float* factor, Function activation,
               const Operands& at, const Tiles& tiles) {
  const Normaliser normaliser = {table.channels, mean, factor, at.input(2)};
  const bool relu = activation.kind == Function::Kind::kRelu;
  tiles.ForEach(table.tiles, [&](int64_t tile, float* scratch) {
    const Range rows = Piece(table.rows, table.tile_rows, tile);
    ForEachStripOf(table.channels, rows, [&](int64_t start, int64_t height) {
      const T* x = at.input<T>(0) + start;
      T* y = at.output<T>(0) + start;
      if (relu || activation == Function()) return normaliser(x, y, y, height, relu);
      const int64_t count = height * table.channels;
      normaliser(x, scratch, y, height);
      if constexpr (std::is_same_v<T, float>) {
        Apply(activation, scratch, y, count);
      } else {
        Apply(activation, scratch, scratch, count);
        ToBf16(scratch, y, count);
      }
    });
  });
}

// dx = dy * the activation's slope at `inputs`, after which there is room for as many floats.
// Returns dx as it was before any rounding.
const float* ThroughActivation(Function activation, const float* dy, float* inputs, float* dx,
                               int64_t count) {
  ApplySlope(activation, dy, inputs, dx, count);
  return dx;
}
const float* ThroughActivation(Function activation, const Bf16* dy, float* inputs, Bf16* dx,
                               int64_t count) {
  float* wide = inputs + count;
  ToFloats(dy, wide, count);
  ApplySlope(activation, wide, inputs, wide, count);
  ToBf16(wide, dx, count);
  return wide;
}

// The tiles' sums are added for this many channels at a time, in the order in which they lie.
constexpr int64_t kChannelBlock = 128;
using ChannelTotals = std::array<double, kChannelBlock>;

// Calls visit(channel, mean, biased variance). Each tile has summed around its own first row.
template <class Visit>
void ForEachMoments(const Table& table, const float* partials, const Visit& visit) {
  const int64_t channels = table.channels;
  for (int64_t first = 0; first < channels; first += kChannelBlock) {
    const int64_t size = std::min(kChannelBlock, channels - first);
    const float* origins = partials + 2 * channels + first;
    ChannelTotals sums = {};
    ChannelTotals squares = {};
    for (int64_t tile = 0; tile < table.tiles; ++tile) {
      const float* partial = partials + 3 * channels * tile + first;
      const auto count = static_cast<double>(Piece(table.rows, table.tile_rows, tile).size());
      for (int64_t c = 0; c < size; ++c) {
        const double offset = partial[2 * channels + c] - static_cast<double>(origins[c]);
        sums[c] += partial[c] + count * offset;
        squares[c] += partial[channels + c] + offset * (2.0 * partial[c] + count * offset);
      }
    }
    const auto count = static_cast<double>(table.rows);
    for (int64_t c = 0; c < size; ++c) {
      const double mean = sums[c] / count;
      visit(first + c, origins[c] + mean, std::max(squares[c] / count - mean * mean, 0.0));
    }
  }
}

// Calls visit(channel, the totals of the tiles' two sums).
template <class Visit>
void ForEachTotals(const Table& table, const float* partials, const Visit& visit) {
  const int64_t channels = table.channels;
  for (int64_t first = 0; first < channels; first += kChannelBlock) {
    const int64_t size = std::min(kChannelBlock, channels - first);
    ChannelTotals plain = {};
    ChannelTotals products = {};
    for (int64_t tile = 0; tile < table.tiles; ++tile) {
      const float* partial = partials + 2 * channels * tile + first;
      for (int64_t c = 0; c < size; ++c) {
        plain[c] += partial[c];
        products[c] += partial[channels + c];
      }
    }
    for (int64_t c = 0; c < size; ++c) visit(first + c, plain[c], products[c]);
  }
}

template <class T>
TiledKernel TrainingOf(const BatchNorm& op, const Signature& types) {
  const Table table(types.inputs[0]);
  const int64_t channels = table.channels;
  const StatisticsRule rule = {op.epsilon, op.momentum, types.inputs[0][0], table.rows};

  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    auto* factor = at.workspace.As<float>();
    float* partials = factor + 3 * channels;
    tiles.ForEach(table.tiles, [&](int64_t tile, float*) HWY_ATTR {
      const Range rows = Piece(table.rows, table.tile_rows, tile);
      float* partial = partials + 3 * channels * tile;
      float* centre = partial + 2 * channels;
      const T* x = at.input<T>(0);
      ForEachVector(0, channels, [&](auto d, int64_t c) HWY_ATTR {
        Write(Read(d, x + rows.begin * channels + c), d, centre + c);
      });
      std::fill_n(partial, 2 * channels, 0);
      SumAround<false>(centre, x, x, x, channels, rows, partial);
    });
    float* saved = at.output(1);
    ForEachMoments(table, partials, [&](int64_t c, double mean, double variance) {
      const ChannelStatistics statistics =
          rule(mean, variance, at.input(3)[c], at.input(4)[c], *at.input<ShardInfo>(5));
      saved[c] = statistics.mean;
      saved[channels + c] = statistics.inv_std;
      at.output(2)[c] = statistics.mean_change;
      at.output(3)[c] = statistics.variance_change;
      factor[c] = at.input(1)[c] * statistics.inv_std;
    });
    Normalise<T>(table, saved, factor, op.activation, at, tiles);
  };
  return {table.workspace_floats(), StripFloats(channels), run};
}

template <class T>
TiledKernel EvalOf(const BatchNormEval& op, const Signature& types) {
  const Table table(types.inputs[0]);
  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    auto* factor = at.workspace.As<float>();
    for (int64_t c = 0; c < table.channels; ++c) {
      factor[c] = at.input(1)[c] / std::sqrt(at.input(4)[c] + op.epsilon);
    }
    Normalise<T>(table, at.input(3), factor,
                 {op.relu ? Function::Kind::kRelu : Function::Kind::kIdentity}, at, tiles);
  };
  return {.workspace_floats = table.channels, .run = run};
}

template <class T>
TiledKernel GradOf(const BatchNormGrad& op, const Signature& types) {
  const Table table(types.inputs[0]);
  const int64_t channels = table.channels;

  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    const bool activated = op.activation != Function();
    T* dx = at.output<T>(0);
    // Once through the activation, it waits where dx will be.
    const T* dy = activated ? dx : at.input<T>(0);
    const T* x = at.input<T>(1);
    const float* mean = at.input(3);
    // dx = (dy - mean_dy) * of_dy + (x - mean) * of_x
    auto* of_dy = at.workspace.As<float>();
    float* of_x = of_dy + channels;
    float* mean_dy = of_x + channels;
    float* partials = mean_dy + channels;
    for (int64_t c = 0; c < channels; ++c) of_dy[c] = at.input(2)[c] * mean[channels + c];
    const Normaliser normaliser = {channels, mean, of_dy, at.input(4)};
    tiles.ForEach(table.tiles, [&](int64_t tile, float* scratch) HWY_ATTR {
      const Range rows = Piece(table.rows, table.tile_rows, tile);
      float* sums = partials + 2 * channels * tile;
      std::fill_n(sums, 2 * channels, 0);
      if (!activated) return SumAround<true>(mean, x, dy, dy, channels, rows, sums);
      ForEachStripOf(channels, rows, [&](int64_t start, int64_t height) {
        const T* outer = at.input<T>(0) + start;
        normaliser(x + start, scratch, outer, height);
        const float* inner =
            ThroughActivation(op.activation, outer, scratch, dx + start, height * channels);
        SumAround<true>(mean, x + start, inner, dy + start, channels, {0, height}, sums);
      });
    });
    ForEachTotals(table, partials, [&](int64_t c, double dshift, double dscale) {
      const double inv_std = mean[channels + c];
      dscale *= inv_std;
      at.output(1)[c] = static_cast<float>(dscale);
      at.output(2)[c] = static_cast<float>(dshift);
      const auto count = static_cast<double>(table.rows);
      of_x[c] = static_cast<float>(-of_dy[c] * dscale * inv_std / count);
      mean_dy[c] = static_cast<float>(dshift / count);
    });
    tiles.ForEachPiece(table.rows, table.tile_rows, [&](Range rows) HWY_ATTR {
      ForEachStrip<T>(channels, rows, {x, dy}, [=](auto d, int64_t c, Range strip) HWY_ATTR {
        const auto middle = hn::LoadU(d, mean + c);
        const auto dy_slope = hn::LoadU(d, of_dy + c);
        const auto x_slope = hn::LoadU(d, of_x + c);
        const auto dy_middle = hn::LoadU(d, mean_dy + c);
        for (int64_t i = strip.begin * channels + c; i < strip.end * channels; i += channels) {
          const auto rest = hn::Mul(hn::Sub(Read(d, x + i), middle), x_slope);
          const auto centred = hn::Sub(Read(d, dy + i), dy_middle);
          Write(hn::MulAdd(centred, dy_slope, rest), d, dx + i);
        }
      });
    });
  };
  return {table.workspace_floats(), 2 * StripFloats(channels), run};
}

TiledKernel BuildTraining(const BatchNorm& op, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return TrainingOf<T>(op, types); });
}

TiledKernel BuildEval(const BatchNormEval& op, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return EvalOf<T>(op, types); });
}

TiledKernel BuildGrad(const BatchNormGrad& op, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return GradOf<T>(op, types); });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildTraining);
template <>
Built Build(const BatchNorm& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildTraining)(op, types);
}

HWY_EXPORT(BuildEval);
template <>
Built Build(const BatchNormEval& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildEval)(op, types);
}

HWY_EXPORT(BuildGrad);
template <>
Built Build(const BatchNormGrad& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildGrad)(op, types);
}

}  // namespace lockstep::ops::cpu
#endif
