#include "ops/defs/strided_copy.h"

#include <algorithm>
#include <cstring>

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/rows.h"
#include "ops/cpu/runtime/runs.h"
#include "ops/defs/broadcast.h"

namespace lockstep::ops::cpu {
namespace {

void CopyRuns(const Loops& loops, const float* from, float* to, const Tiles& tiles) {
  const Loop inner = loops.back();
  tiles.ForEachPiece(Iterations(loops), kStreamingTile, [&](Range piece) {
    ForEachRun(loops, piece, [&](const Run& run) {
      const float* x = from + run.first;
      float* y = to + run.second;
      if (inner.second == 1 && inner.first == 1) {
        std::memcpy(y, x, run.count * sizeof(float));
      } else if (inner.second == 1 && inner.first == 0) {
        std::fill_n(y, run.count, *x);
      } else {
        for (int64_t i = 0; i < run.count; ++i) y[i * inner.second] = x[i * inner.first];
      }
    });
  });
}

// A move, which goes in blocks if it reads along one loop and writes along another.
class Mover {
 public:
  explicit Mover(Move move) : move_(std::move(move)) {
    Loops& loops = move_.loops;
    const auto read = std::ranges::find(loops, 1, &Loop::first);
    transposes_ = loops.back().second == 1 && loops.back().first != 1 && read != loops.end();
    if (!transposes_) return;
    written_ = loops.back();
    // It becomes the innermost, so that a run is some columns of one block.
    loops.back() = *read;
    loops.erase(read);
  }

  void operator()(const Operands& at, const Tiles& tiles) const {
    const float* from = at.input(move_.input) + move_.from;
    float* to = at.output(0) + move_.to;
    if (!transposes_) return CopyRuns(move_.loops, from, to, tiles);
    tiles.ForEachPiece(Iterations(move_.loops), RoundUp(CeilDiv(kStreamingTile, written_.size), 16),
                       [&](Range piece) {
                         ForEachRun(move_.loops, piece, [&](const Run& run) {
                           Transpose({from + run.first, written_.first, written_.size, run.count},
                                     to + run.second, move_.loops.back().second);
                         });
                       });
  }

 private:
  Move move_;
  bool transposes_;
  Loop written_{};
};

}  // namespace

template <>
Built Build(const StridedCopy& op, const Signature& /*types*/) {
  const Loops filling = {{op.leaves_gaps() ? Elements(op.shape) : 0, 0, 1}};
  const std::vector<Mover> movers(op.moves.begin(), op.moves.end());
  return TiledKernel{.run = [=, fill = op.fill](const Operands& at, const Tiles& tiles) {
    if (filling[0].size > 0) CopyRuns(filling, &fill, at.output(0), tiles);
    for (const Mover& mover : movers) mover(at, tiles);
  }};
}

template <>
Built Build(const Broadcast& /*op*/, const Signature& types) {
  const Shape& shape = types.outputs[0].shape;
  const Loops loops = BroadcastLoops(shape, types.inputs[0].shape, shape);
  return TiledKernel{.run = [=](const Operands& at, const Tiles& tiles) {
    CopyRuns(loops, at.input(0), at.output(0), tiles);
  }};
}

template <>
Built Build(const Constant& op, const Signature& /*types*/) {
  const Loops loops = {{Elements(op.shape), 1, 1}};
  return TiledKernel{.run = [=](const Operands& at, const Tiles& tiles) {
    CopyRuns(loops, op.values->data(), at.output(0), tiles);
  }};
}

}  // namespace lockstep::ops::cpu
