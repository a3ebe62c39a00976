#include "ops/defs/gate.h"

#include <algorithm>
#include <functional>

#include "ops/cpu/nn/unary.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {
namespace {

// All of a tile's operands stay in the first-level cache.
constexpr int64_t kRun = 1024;

// Calls body(where a run starts, its size).
template <class Body>
void ForEachCachedRun(int64_t count, const Tiles& tiles, const Body& body) {
  tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) {
    for (int64_t at = piece.begin; at < piece.end; at += kRun)
      body(at, std::min(kRun, piece.end - at));
  });
}

void Times(const float* a, const float* b, float* to, int64_t count) {
  std::transform(a, a + count, b, to, std::multiplies());
}

}  // namespace

template <>
Built Build(const Gate& op, const Signature& types) {
  return TiledKernel{
      .run = [op, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
        ForEachCachedRun(count, tiles, [&](int64_t i, int64_t size) {
          float* y = at.output(0) + i;
          Apply(op.function, at.input(0) + i, y, size);
          Times(y, at.input(1) + i, y, size);
        });
      }};
}

template <>
Built Build(const GateGrad& op, const Signature& types) {
  return TiledKernel{
      .run = [op, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
        ForEachCachedRun(count, tiles, [&](int64_t i, int64_t size) {
          const float* dy = at.input(0) + i;
          const float* gate = at.input(1) + i;
          float* dgate = at.output(0) + i;
          float* dx = at.output(1) + i;
          // This comes first, since dgate may overwrite dy.
          Apply(op.function, gate, dx, size);
          Times(dx, dy, dx, size);
          Times(dy, at.input(2) + i, dgate, size);
          ApplySlope(op.function, dgate, gate, dgate, size);
        });
      }};
}

}  // namespace lockstep::ops::cpu
