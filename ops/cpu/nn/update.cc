#include <algorithm>
#include <cfloat>

#include <hwy/cache_control.h>

#include "ops/cpu/runtime/kernel.h"
#include "ops/optim/norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/update.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"
#include "ops/optim/update.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

template <class D>
struct VectorOps {
  using V = hn::Vec<D>;
  static V Splat(float a) { return hn::Set(D(), a); }
  static V Add(V a, V b) { return hn::Add(a, b); }
  static V Sub(V a, V b) { return hn::Sub(a, b); }
  static V Mul(V a, V b) { return hn::Mul(a, b); }
  static V Div(V a, V b) { return hn::Div(a, b); }
  static V Sign(V a) {
    return hn::IfThenElse(hn::Gt(hn::Abs(a), Splat(0)), hn::CopySign(Splat(1), a), a);
  }
  static V Sqrt(V a) { return hn::Sqrt(a); }
};

// A result that rounds up to the smallest normal number is flushed on Arm, but not on x86. Moments
// that decay pass that way all the time, so that number is flushed on both.
template <class V>
HWY_INLINE V Flushed(V value) {
  const hn::DFromV<V> d;
  const V size = hn::Abs(value);
  return hn::IfThenElse(hn::Le(size, hn::Set(d, FLT_MIN)), hn::Xor(value, size), value);
}

// The sum's two halves, the state and the moments.
using Rows = std::array<float*, 5>;

// With these known, the loop has few branches. Flattening compiles UpdateWeight, which is declared
// for no particular processor, for this one.
template <OptimizerKind kKind, int kMoments>
HWY_NOINLINE HWY_FLATTEN void UpdateWeights(UpdateRule rule, UpdateScalars scalars,
                                            const Rows& rows, Range piece) {
  rule.kind = kKind;
  if (kMoments == 0) rule.momentum = 0;
  const auto [left, right, state, firsts, seconds] = rows;
  ForEachVector(piece.begin, piece.end, [=](auto d, int64_t i) HWY_ATTR {
    const auto load = [&](const float* row) HWY_ATTR {
      hwy::Prefetch(row + i + 256);
      return hn::LoadU(d, row + i);
    };
    auto gradient = load(left);
    if (right != nullptr) gradient = hn::Add(gradient, load(right));
    auto weight = load(state);
    auto first = kMoments > 0 ? load(firsts) : hn::Zero(d);
    auto second = kMoments > 1 ? load(seconds) : hn::Zero(d);
    UpdateWeight<VectorOps<decltype(d)>>(rule, scalars, gradient, weight, first, second);
    hn::StoreU(Flushed(weight), d, state + i);
    if (kMoments > 0) hn::StoreU(Flushed(first), d, firsts + i);
    if (kMoments > 1) hn::StoreU(Flushed(second), d, seconds + i);
  });
}

void UpdatePiece(const Update& op, UpdateScalars scalars, const Rows& rows, Range piece) {
  using enum OptimizerKind;
  const UpdateRule& rule = op.rule;
  const auto [left, right, state, firsts, seconds] = rows;
  const StateSegments here = Slice(op.segments, piece);
  const int64_t parameters_end = piece.begin + here.parameters;
  static constexpr std::array kByKind = {UpdateWeights<kSgd, 1>,      UpdateWeights<kAdam, 2>,
                                         UpdateWeights<kAdamW, 2>,    UpdateWeights<kRmsprop, 2>,
                                         UpdateWeights<kAdadelta, 2>, UpdateWeights<kAdagrad, 1>,
                                         UpdateWeights<kLion, 1>,     UpdateWeights<kLamb, 2>,
                                         UpdateWeights<kMuon, 1>,     UpdateWeights<kMuonStep, 0>};
  auto* update = kByKind[static_cast<size_t>(rule.kind)];
  if (rule.kind == kSgd && rule.moments() == 0) update = UpdateWeights<kSgd, 0>;
  if (rule.kind == kRmsprop && rule.moments() == 1) update = UpdateWeights<kRmsprop, 1>;
  if (scalars.skip == 0) update(rule, scalars, rows, {piece.begin, parameters_end});
  for (int64_t i = parameters_end; i < piece.end; ++i) {
    const float sum = right != nullptr ? left[i] + right[i] : left[i];
    state[i] = UpdateOther(rule, scalars, i < parameters_end + here.statistics, sum, state[i]);
  }
}

// What LAMB's next update will multiply by its step size, for a block of TrustSquares' operands.
HWY_FLATTEN void FindDirections(UpdateRule rule, const Operands& at, Range block,
                                float* directions) {
  rule.kind = OptimizerKind::kLamb;
  const UpdateScalars scalars = *at.input<UpdateScalars>(0);
  ForEachVector(block.begin, block.end, [&](auto d, int64_t i) HWY_ATTR {
    const auto load = [&](size_t input) HWY_ATTR { return hn::LoadU(d, at.input(input) + i); };
    auto weight = load(1);
    auto first = load(2);
    auto second = load(3);
    const auto gradient = at.input(5) != nullptr ? hn::Add(load(4), load(5)) : load(4);
    hn::StoreU(DirectionOf<VectorOps<decltype(d)>>(rule, scalars, gradient, weight, first, second),
               d, directions + i - block.begin);
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(UpdatePiece);

namespace {

std::array<float*, 5> PackedRows(const Operands& at) {
  return {const_cast<float*>(at.input(1)), const_cast<float*>(at.input(2)), at.output(0),
          at.output(1), at.output(2)};
}

// Each tile is widened, updated and packed again while it is in the cache.
TiledKernel PackedUpdate(const Update& op, const Signature& types) {
  constexpr int64_t kTile = 2048;
  const Packing& packing = op.rule.packing;
  const DType sum = types.inputs[1].dtype;
  const std::array dtypes = {sum, sum, packing.weights, packing.moments[0], packing.moments[1]};
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const std::array<float*, 5> packed = PackedRows(at);
    tiles.ForEach(CeilDiv(op.segments.size(), kTile), [&](int64_t tile, float* scratch) {
      const Range piece = Piece(op.segments.size(), kTile, tile);
      const auto stored = [&](size_t i) { return Numbers{packed[i], dtypes[i]}.From(piece.begin); };
      std::array<float*, 5> wide{};
      for (size_t i = 0; i < wide.size(); ++i) {
        if (packed[i]) Widen(stored(i), std::span(wide[i] = scratch + i * kTile, piece.size()));
      }
      HWY_DYNAMIC_DISPATCH(UpdatePiece)(op, *at.input<UpdateScalars>(0), wide, {0, piece.size()});
      for (size_t i = 2; i < wide.size(); ++i) {
        if (packed[i]) Narrow(std::span(wide[i], piece.size()), stored(i));
      }
    });
  };
  return {.scratch_floats = 5 * kTile, .run = run};
}

}  // namespace

template <>
Built Build(const Update& op, const Signature& types) {
  if (op.segments.packed > 0) return PackedUpdate(op, types);
  return TiledKernel{.run = [op](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(op.segments.size(), 2 * kStreamingTile, [&](Range piece) {
      HWY_DYNAMIC_DISPATCH(UpdatePiece)(op, *at.input<UpdateScalars>(0), PackedRows(at), piece);
    });
  }};
}

HWY_EXPORT(FindDirections);
template <>
Built Build(const TrustSquares& op, const Signature& types) {
  const auto run = [op, size = types.inputs[1].elements()](const Operands& at, const Tiles& tiles) {
    const int64_t blocks = CeilDiv(size, kNormBlock);
    tiles.ForEach(blocks, [&](int64_t index, float* directions) {
      const Range block = Piece(size, kNormBlock, index);
      HWY_DYNAMIC_DISPATCH(FindDirections)(op.rule, at, block, directions);
      at.output(0)[index] = SumOfSquares(std::span(at.input(1) + block.begin, block.size()));
      at.output(0)[blocks + index] = SumOfSquares(std::span(directions, block.size()));
    });
  };
  return TiledKernel{.scratch_floats = kNormBlock, .run = run};
}

template <>
Built Build(const TrustRatio& /*op*/, const Signature& types) {
  return TiledKernel{.run = [blocks = types.inputs[0][1]](const Operands& at, const Tiles&) {
    *at.output<UpdateScalars>(0) = WithTrustRatio<FloatOps>(
        *at.input<UpdateScalars>(1), TotalOfSquares(std::span(at.input(0), blocks)),
        TotalOfSquares(std::span(at.input(0) + blocks, blocks)));
  }};
}

template <>
Built Build(const Unscale& op, const Signature& types) {
  return TiledKernel{.run = [op, blocks = types.inputs[0].elements()](const Operands& at,
                                                                      const Tiles&) {
    UnscaleAndUpdateScaler<FloatOps>(op.rule, TotalOfSquares(std::span(at.input(0), blocks)),
                                     *at.input<LossScaler>(1), *at.input<StepHyperparameters>(2),
                                     *at.output<UpdateScalars>(0), *at.output<LossScaler>(1));
  }};
}

template <>
Built Build(const SquareBlocks& /*op*/, const Signature& types) {
  return TiledKernel{.run = [size = types.inputs[0].elements()](const Operands& at,
                                                                const Tiles& tiles) {
    tiles.ForEachPiece(CeilDiv(size, kNormBlock), kStreamingTile / kNormBlock, [&](Range blocks) {
      for (int64_t index = blocks.begin; index < blocks.end; ++index) {
        const Range block = Piece(size, kNormBlock, index);
        at.output(0)[index] = SumOfSquares(std::span(at.input(0) + block.begin, block.size()));
      }
    });
  }};
}

template <>
Built Build(const Clip& op, const Signature& types) {
  return TiledKernel{
      .run = [op, blocks = types.inputs[0].elements()](const Operands& at, const Tiles&) {
        at.output<UpdateScalars>(0)->gradient_scale =
            ClipFactor<FloatOps>(op.norm, TotalOfSquares(std::span(at.input(0), blocks)));
      }};
}

}  // namespace lockstep::ops::cpu
#endif
