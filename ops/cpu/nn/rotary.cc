#include "ops/cpu/runtime/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/nn/rotary.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/runtime/simd-inl.h"
#include "ops/defs/rotary.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void RotateToken(const Operands& at, int64_t token, int64_t heads, int64_t half, bool backwards) {
  const float* cos_sin = at.input(1) + token * 2 * half;
  for (int64_t head = token * heads; head < (token + 1) * heads; ++head) {
    const T* x = at.input<T>(0) + head * 2 * half;
    T* y = at.output<T>(0) + head * 2 * half;
    ForEachChunk(half, [&](auto chunk) HWY_ATTR {
      const Vector cosine = chunk.Load(cos_sin);
      const Vector sine = hn::Mul(chunk.Load(cos_sin + half), Splat(backwards ? -1 : 1));
      const Vector a = chunk.Load(x);
      const Vector b = chunk.Load(x + half);
      chunk.Store(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), y);
      chunk.Store(hn::MulAdd(a, sine, hn::Mul(b, cosine)), y + half);
    });
  }
}

TiledKernel BuildRotary(const Rotary& op, const TensorType& x) {
  const auto rotate = x.dtype == DType::kBf16 ? RotateToken<Bf16> : RotateToken<float>;
  return {.run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(x[0], CeilDiv(kStreamingTile, x[1] * x[2]), [&](Range tokens) {
      for (int64_t token = tokens.begin; token < tokens.end; ++token)
        rotate(at, token, x[1], x[2] / 2, op.backwards);
    });
  }};
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(BuildRotary);
template <>
Built Build(const Rotary& op, const Signature& types) {
  return HWY_DYNAMIC_DISPATCH(BuildRotary)(op, types.inputs[0]);
}

}  // namespace lockstep::ops::cpu
#endif
