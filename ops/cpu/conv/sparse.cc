#include "ops/cpu/conv/sparse.h"

#include <algorithm>
#include <bit>

#include "ops/cpu/conv/padded_image.h"
#include "ops/cpu/conv/sample_pair.h"
#include "ops/cpu/runtime/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv/sparse.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// A non-zero of dy, and where the row that it multiplies starts.
struct Term {
  int32_t start;
  float value;
};

// Lists of terms in scratch memory, each with room for `capacity`.
struct TermLists {
  static int64_t ScratchFloats(int64_t count, int64_t capacity) {
    return RoundUpToCacheLine(count) + 2 * count * Spacing(capacity);
  }

  // Lists a power of two apart would share cache sets.
  static int64_t Spacing(int64_t capacity) { return capacity | 8; }

  TermLists(float* scratch, int64_t count, int64_t capacity)
      : count(count),
        spacing(Spacing(capacity)),
        sizes(reinterpret_cast<int32_t*>(scratch)),
        terms(reinterpret_cast<Term*>(scratch + RoundUpToCacheLine(count))) {
    std::fill_n(sizes, count, 0);
  }

  void Append(int64_t list, Term term) const { terms[list * spacing + sizes[list]++] = term; }

  int64_t count;
  int64_t spacing;
  int32_t* sizes;
  Term* terms;
};

template <class Visit>
HWY_INLINE void ForEachNonZero(const float* values, int64_t count, const Visit& visit) {
  // One mask for 64 values, so that there is one hard-to-predict loop for all of them.
  for (int64_t first = 0; first < count; first += 64) {
    uint64_t mask = 0;
    ForEachVector(0, std::min<int64_t>(64, count - first), [&](auto d, int64_t i) HWY_ATTR {
      mask |= hn::BitsFromMask(d, hn::Ne(hn::LoadU(d, values + first + i), hn::Zero(d))) << i;
    });
    for (; mask != 0; mask &= mask - 1) visit(first + std::countr_zero(mask));
  }
}

template <int kVectors>
HWY_NOINLINE void AddTermsBlock(const TermLists& lists, const float* source, float* target,
                                const int32_t* target_starts) {
  const Full d;
  for (int64_t list = 0; list < lists.count; ++list) {
    const Term* term = lists.terms + list * lists.spacing;
    const Term* const end = term + lists.sizes[list];
    if (term == end) continue;
    Vector sums[kVectors];
#pragma GCC unroll 12
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(d);
    for (; term != end; ++term) {
      const Vector value = hn::Set(d, term->value);
      const float* row = source + term->start;
#pragma GCC unroll 12
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(value, hn::LoadU(d, row + v * kLanes), sums[v]);
      }
    }
    float* out = target + target_starts[list];
#pragma GCC unroll 12
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Add(hn::LoadU(d, out + v * kLanes), sums[v]), d, out + v * kLanes);
    }
  }
}

// For each list: `length` floats of its target += the sum of value * row over its terms.
//
// Targets may overlap, and a later list's starts further on. So the blocks go from the end, and
// each float gets its sums in the order of the lists, however wide the blocks are.
void AddTerms(const TermLists& lists, const float* source, float* target,
              const int32_t* target_starts, int64_t length) {
  int64_t left = length;
  const auto take = [&]<int kVectors>(std::integral_constant<int, kVectors>) HWY_ATTR {
    while (left >= kVectors * kLanes) {
      left -= kVectors * kLanes;
      AddTermsBlock<kVectors>(lists, source + left, target + left, target_starts);
    }
  };
  take(std::integral_constant<int, 12>());
  take(std::integral_constant<int, 6>());
  take(std::integral_constant<int, 4>());
  take(std::integral_constant<int, 1>());
}

// Each pixel's window gains the weights of the pixel's non-zero channels.
TiledKernel SparseInputGrad(const Geometry& g, DType storage) {
  constexpr int64_t kPixels = 144;
  const PaddedImage image(g);
  const SamplePair pair(g, storage);
  const int64_t channels = g.output_channels;

  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    pair.Backward(at, tiles, [&](const float* sample_dy, float* dx, float* scratch) HWY_ATTR {
      float* padded = image.Clear(dx, scratch);
      const int64_t patch = g.patch_size();
      const int64_t length = image.run_length();
      for (int64_t first = 0; first < g.output.area(); first += kPixels) {
        const TermLists lists(scratch + image.scratch_floats(),
                              std::min(kPixels, g.output.area() - first), channels);
        for (int64_t i = 0; i < lists.count; ++i) {
          const float* dy = sample_dy + (first + i) * channels;
          Term* next = lists.terms + i * lists.spacing;
          int32_t size = 0;
          ForEachNonZero(dy, channels, [&](int64_t channel) HWY_ATTR {
            next[size++] = {static_cast<int32_t>(channel * patch), dy[channel]};
          });
          lists.sizes[i] = size;
        }
        for (int64_t row = 0; row < g.window.kernel.height; ++row) {
          AddTerms(lists, at.input(1) + row * length, padded + row * image.row_stride(),
                   &image.windows()[first], length);
        }
      }
      image.Unpad(padded, dx);
    });
  };
  return {
      0,
      pair.scratch_floats() + image.scratch_floats() + TermLists::ScratchFloats(kPixels, channels),
      run};
}

// Each channel's weights gain the windows of the channel's non-zero pixels. A tile takes a group of
// samples and a block of channels; the groups are then added in order.
TiledKernel SparseWeightGrad(const Geometry& g, DType storage) {
  constexpr int64_t kChannels = 64;
  const PaddedImage image(g);
  const SamplePair pair(g, storage);
  const int64_t patch = g.patch_size();
  const int64_t channels = g.output_channels;
  const int64_t blocks = CeilDiv(channels, kChannels);
  const int64_t groups = std::min(g.samples, CeilDiv(kEnoughTiles / 4, blocks));
  const int64_t partial_size = RoundUpToCacheLine(channels * (patch + 1));
  // The input under one row of these pixels' windows stays in the first-level cache.
  const int64_t pixels = std::max<int64_t>(64, 6144 / g.input_channels);

  std::vector<int32_t> weight_starts(kChannels);
  for (int64_t i = 0; i < kChannels; ++i) weight_starts[i] = static_cast<int32_t>(i * patch);

  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    auto* partials = at.workspace.As<float>();
    tiles.ForEach(groups * blocks, [&](int64_t tile, float* scratch) HWY_ATTR {
      const Range block = Piece(channels, kChannels, tile % blocks);
      const Range samples = EvenPart(g.samples, groups, tile / blocks);
      float* dweight = partials + tile / blocks * partial_size + block.begin * patch;
      float* dbias = partials + tile / blocks * partial_size + channels * patch + block.begin;
      std::fill_n(dweight, block.size() * patch, 0);
      std::fill_n(dbias, block.size(), 0);
      const int64_t length = image.run_length();
      float* padded = scratch + pair.scratch_floats();
      for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
        const float* x = image.Pad(pair.ReadInput(at.inputs[1], sample, scratch), padded);
        const float* sample_dy = pair.ReadOutput(at.inputs[0], sample, scratch) + block.begin;
        for (int64_t first = 0; first < g.output.area(); first += pixels) {
          const TermLists lists(padded + image.scratch_floats(), block.size(), pixels);
          const int64_t count = std::min(pixels, g.output.area() - first);
          for (int64_t pixel = first; pixel < first + count; ++pixel) {
            const float* dy = sample_dy + pixel * channels;
            const int32_t window = image.windows()[pixel];
            ForEachNonZero(dy, block.size(), [&](int64_t channel) HWY_ATTR {
              lists.Append(channel, {window, dy[channel]});
            });
          }
          AddRows({sample_dy + first * channels, channels, count, block.size()}, dbias, 0);
          for (int64_t row = 0; row < g.window.kernel.height; ++row) {
            AddTerms(lists, x + row * image.row_stride(), dweight + row * length,
                     weight_starts.data(), length);
          }
        }
      }
    });
    const auto add_groups = [&](const float* first, float* to, int64_t size) {
      std::fill_n(to, size, 0);
      AddRows({first, partial_size, groups, size}, to, 0);
    };
    tiles.ForEachPiece(channels * patch, 2048, [&](Range piece) {
      add_groups(partials + piece.begin, at.output(0) + piece.begin, piece.size());
    });
    if (float* dbias = at.output(1)) add_groups(partials + channels * patch, dbias, channels);
  };
  return {
      groups * partial_size,
      pair.scratch_floats() + image.scratch_floats() + TermLists::ScratchFloats(kChannels, pixels),
      run};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(SparseInputGrad);
TiledKernel SparseInputGrad(const Geometry& g, DType storage) {
  return HWY_DYNAMIC_DISPATCH(SparseInputGrad)(g, storage);
}

HWY_EXPORT(SparseWeightGrad);
TiledKernel SparseWeightGrad(const Geometry& g, DType storage) {
  return HWY_DYNAMIC_DISPATCH(SparseWeightGrad)(g, storage);
}

}  // namespace lockstep::ops::cpu
#endif
