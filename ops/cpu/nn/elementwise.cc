#include "ops/cpu/nn/elementwise.h"

#include <algorithm>

#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/cpu/runtime/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/elementwise.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/random.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// output = function(tag, first input, last input)
template <class Function>
TiledKernel Map(const Signature& types, Function function) {
  return ForStorage(types, [&]<class T>(T) -> TiledKernel {
    const int64_t count = types.outputs[0].elements();
    return {.run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
      const T* a = at.input<T>(0);
      const T* b = at.input<T>(at.inputs.size() - 1);
      T* y = at.output<T>(0);
      tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) HWY_ATTR {
        ForEachVector(piece.begin, piece.end, [=](auto d, int64_t i) HWY_ATTR {
          Write(function(d, Read(d, a + i), Read(d, b + i)), d, y + i);
        });
      });
    }};
  });
}

TiledKernel BuildAdd(const Signature& types, bool relu) {
  if (relu) return Map(types, [](auto, auto a, auto b) HWY_ATTR { return Rectify(hn::Add(a, b)); });
  return Map(types, [](auto, auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
}

TiledKernel BuildRelu(const Signature& types) {
  return Map(types, [](auto, auto x, auto) HWY_ATTR { return Rectify(x); });
}

TiledKernel BuildReluGrad(const Signature& types) {
  return Map(types, [](auto d, auto dy, auto y)
                        HWY_ATTR { return hn::IfThenElseZero(hn::Gt(y, hn::Zero(d)), dy); });
}

using Words = hn::RebindToUnsigned<Full>;
using WordVector = hn::Vec<Words>;

// A round of Philox, on a counter in each lane.
HWY_INLINE void Round(WordVector (&words)[4], uint64_t key, uint32_t round) {
  const Words d;
  const WordVector first = hn::Set(d, kPhiloxFirstMultiplier);
  const WordVector second = hn::Set(d, kPhiloxSecondMultiplier);
  const WordVector was0 = words[0];
  const WordVector was2 = words[2];
  words[0] = hn::Xor3(hn::MulHigh(was2, second), words[1], hn::Set(d, PhiloxLowKey(key, round)));
  words[1] = hn::Mul(was2, second);
  words[2] = hn::Xor3(hn::MulHigh(was0, first), words[3], hn::Set(d, PhiloxHighKey(key, round)));
  words[3] = hn::Mul(was0, first);
}

void DrawBits(const ShardInfo& shard, uint32_t stream, int64_t sample, Range piece,
              uint32_t* bits) {
  const Words d;
  // Each round waits for the one before, so several counters go through them side by side.
  constexpr int kChains = 2;
  for (int64_t i = 0; i < piece.size(); i += kChains * 4 * kLanes) {
    WordVector quads[kChains][4];
    for (int chain = 0; chain < kChains; ++chain) {
      quads[chain][0] = hn::Iota(d, static_cast<uint32_t>((piece.begin + i) / 4 + chain * kLanes));
      quads[chain][1] = hn::Set(d, shard.position + static_cast<uint32_t>(sample));
      quads[chain][2] = hn::Set(d, shard.step);
      quads[chain][3] = hn::Set(d, stream);
    }
    for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
      for (auto& quad : quads) Round(quad, shard.seed, round);
    }
    for (int chain = 0; chain < kChains; ++chain) {
      const WordVector* word = quads[chain];
      hn::StoreInterleaved4(word[0], word[1], word[2], word[3], d, bits + i + chain * 4 * kLanes);
    }
  }
}

void MaskRow(const uint32_t* bits, uint32_t threshold, float scale, float* row, int64_t count) {
  ForEachVector(0, count, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const auto dropped = hn::Lt(hn::LoadU(du, bits + i), hn::Set(du, threshold));
    const auto factor = hn::IfThenZeroElse(hn::RebindMask(d, dropped), hn::Set(d, scale));
    hn::StoreU(hn::Mul(hn::LoadU(d, row + i), factor), d, row + i);
  });
}

template <class T>
TiledKernel DropoutOf(const Dropout& op, const Signature& types) {
  constexpr int64_t kPiece = 2048;
  const int64_t samples = types.inputs[0][0];
  const int64_t size = types.inputs[0].elements() / samples;
  const int64_t pieces = CeilDiv(size, kPiece);

  const auto run = [=](const Operands& at, const Tiles& tiles) HWY_ATTR {
    const uint32_t threshold = op.threshold();
    const float scale = op.scale();
    tiles.ForEach(samples * pieces, [&](int64_t tile, float* scratch) HWY_ATTR {
      const Range piece = Piece(size, kPiece, tile % pieces);
      auto* bits = reinterpret_cast<uint32_t*>(scratch);
      HWY_NAMESPACE::DrawBits(*at.input<ShardInfo>(1), op.stream, tile / pieces, piece, bits);
      const T* x = at.input<T>(0) + tile / pieces * size + piece.begin;
      T* y = at.output<T>(0) + tile / pieces * size + piece.begin;
      ForEachVector(0, piece.size(), [=](auto d, int64_t i) HWY_ATTR {
        const hn::RebindToUnsigned<decltype(d)> du;
        const auto dropped = hn::Lt(hn::LoadU(du, bits + i), hn::Set(du, threshold));
        const auto kept = hn::Mul(Read(d, x + i), hn::Set(d, scale));
        Write(hn::IfThenZeroElse(hn::RebindMask(d, dropped), kept), d, y + i);
      });
    });
  };
  return {.scratch_floats = kPiece, .run = run};
}

TiledKernel BuildDropout(const Dropout& op, const Signature& types) {
  return ForStorage(types, [&]<class T>(T) { return DropoutOf<T>(op, types); });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildAdd);
template <>
Built Build(const Add& op, const Signature& types) {
  const DType first = types.inputs[0].dtype;
  const DType second = types.inputs[1].dtype;
  if (!(IsNarrow(first) || IsNarrow(second)) || (first == DType::kBf16 && second == first))
    return HWY_DYNAMIC_DISPATCH(BuildAdd)(types, op.relu);
  return TiledKernel{
      .run = [=, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
        tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) {
          AddNumbers(Numbers{at.input(0), first}.From(piece.begin),
                     Numbers{at.input(1), second}.From(piece.begin),
                     Numbers{at.output(0), first}.From(piece.begin), piece.size());
        });
      }};
}

HWY_EXPORT(BuildRelu);
template <>
Built Build(const Relu& /*op*/, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildRelu)(types);
}

HWY_EXPORT(BuildReluGrad);
template <>
Built Build(const ReluGrad& /*op*/, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildReluGrad)(types);
}

HWY_EXPORT(DrawBits);
void DrawBits(const ShardInfo& shard, uint32_t stream, int64_t sample, Range piece,
              uint32_t* bits) {
  HWY_DYNAMIC_DISPATCH(DrawBits)(shard, stream, sample, piece, bits);
}

HWY_EXPORT(MaskRow);
void MaskRow(const uint32_t* bits, uint32_t threshold, float scale, float* row, int64_t count) {
  HWY_DYNAMIC_DISPATCH(MaskRow)(bits, threshold, scale, row, count);
}

template <>
Built Build(const Uniform& op, const Signature& /*types*/) {
  const auto run = [op](const Operands& at, const Tiles& tiles) {
    ShardInfo shard = *at.input<ShardInfo>(0);
    if (op.shared) shard.position = shard.batch_position;
    const int64_t pieces = CeilDiv(op.shape[1], kStreamingTile);
    tiles.ForEach(op.shape[0] * pieces, [&](int64_t tile, float* scratch) {
      const Range piece = Piece(op.shape[1], kStreamingTile, tile % pieces);
      auto* bits = reinterpret_cast<uint32_t*>(scratch);
      DrawBits(shard, op.stream, tile / pieces, piece, bits);
      std::transform(bits, bits + piece.size(),
                     at.output(0) + tile / pieces * op.shape[1] + piece.begin,
                     [](uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; });
    });
  };
  return TiledKernel{.scratch_floats = kStreamingTile, .run = run};
}

HWY_EXPORT(BuildDropout);
template <>
Built Build(const Dropout& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildDropout)(op, types);
}

}  // namespace lockstep::ops::cpu
#endif
