#include <algorithm>

#include "ops/cpu/kernel.h"
#include "ops/norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/simd-inl.h"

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
  static V Sqrt(V a) { return hn::Sqrt(a); }
};

// Flattening compiles UpdateWeight, which is declared for no particular processor, for this one.
HWY_FLATTEN void UpdatePiece(const Update& op, const Operands& at, Range piece) {
  const UpdateRule rule = op.rule;
  const UpdateScalars scalars = *at.input<UpdateScalars>(0);
  const float* left = at.input(1);
  const float* right = at.input(2);
  float* state = at.output(0);
  float* firsts = at.output(1);
  float* seconds = at.output(2);

  const StateSegments here = Slice(op.segments, piece);
  const int64_t parameters_end = piece.begin + here.parameters;
  ForEachVector(piece.begin, parameters_end, [=](auto d, int64_t i) HWY_ATTR {
    auto gradient = hn::LoadU(d, left + i);
    if (right != nullptr) gradient = hn::Add(gradient, hn::LoadU(d, right + i));
    auto weight = hn::LoadU(d, state + i);
    auto first = firsts != nullptr ? hn::LoadU(d, firsts + i) : hn::Zero(d);
    auto second = seconds != nullptr ? hn::LoadU(d, seconds + i) : hn::Zero(d);
    UpdateWeight<VectorOps<decltype(d)>>(rule, scalars, gradient, weight, first, second);
    hn::StoreU(weight, d, state + i);
    if (firsts != nullptr) hn::StoreU(first, d, firsts + i);
    if (seconds != nullptr) hn::StoreU(second, d, seconds + i);
  });
  for (int64_t i = parameters_end; i < piece.end; ++i) {
    const float sum = right != nullptr ? left[i] + right[i] : left[i];
    state[i] = i < parameters_end + here.statistics ? state[i] + sum : sum;
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(UpdatePiece);

Built Build(const Update& op, const Signature& /*types*/) {
  return TiledKernel{.run = [op](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(op.segments.size(), 2 * kStreamingTile,
                       [&](Range piece) { HWY_DYNAMIC_DISPATCH(UpdatePiece)(op, at, piece); });
  }};
}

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

Built Build(const Clip& op, const Signature& types) {
  return TiledKernel{
      .run = [op, blocks = types.inputs[0].elements()](const Operands& at, const Tiles&) {
        at.output<UpdateScalars>(0)->gradient_scale =
            GradientScale(op.norm, std::span(at.input(0), blocks));
      }};
}

}  // namespace lockstep::ops::cpu
#endif
