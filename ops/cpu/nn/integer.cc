#include "ops/defs/integer.h"

#include <algorithm>

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/runs.h"

namespace lockstep::ops::cpu {

template <>
Built Build(const IntegerBinary& op, const Signature& types) {
  const Loops loops =
      BroadcastLoops(types.outputs[0].shape, types.inputs[0].shape, types.inputs[1].shape);
  return TiledKernel{.run = [=](const Operands& at, const Tiles& tiles) {
    const Loop inner = loops.back();
    tiles.ForEachPiece(Iterations(loops), kStreamingTile, [&](Range piece) {
      ForEachRun(loops, piece, [&](const Run run) {
        const int32_t* a = at.input<int32_t>(0) + run.first;
        const int32_t* b = at.input<int32_t>(1) + run.second;
        int32_t* y = at.output<int32_t>(0) + run.index;
        for (int64_t i = 0; i < run.count; ++i)
          y[i] = ValueOf(op.kind, a[i * inner.first], b[i * inner.second]);
      });
    });
  }};
}

template <>
Built Build(const Convert& /*op*/, const Signature& types) {
  return TiledKernel{.run = [x = types.inputs[0]](const Operands& at, const Tiles& tiles) {
    tiles.ForEachPiece(x.elements(), kStreamingTile, [&](Range piece) {
      if (x.dtype == DType::kI32) {
        std::copy_n(at.input<int32_t>(0) + piece.begin, piece.size(), at.output(0) + piece.begin);
      } else {
        std::transform(at.input(0) + piece.begin, at.input(0) + piece.end,
                       at.output<int32_t>(0) + piece.begin, Truncated);
      }
    });
  }};
}

}  // namespace lockstep::ops::cpu
