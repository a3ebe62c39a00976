#pragma once

#include <functional>
#include <span>

#include "ops/backend.h"
#include "ops/cpu/thread_pool.h"

namespace lockstep::ops::cpu {

// How a running kernel spreads its work. A kernel cuts its tiles by shape alone, and a tile writes
// nothing that another reads or writes, so it cannot matter which thread takes which.
class Tiles {
 public:
  Tiles(ThreadPool& pool, int thread, std::span<const std::unique_ptr<Buffer>> scratch)
      : pool_(pool), thread_(thread), scratch_(scratch) {}

  // Calls body(tile, scratch) for each tile. The scratch memory lasts for that one call.
  template <class Body>
  void ForEach(int64_t count, const Body& body) const {
    pool_.ForEachTile(thread_, count, [&](int64_t tile, int thread) {
      body(tile, scratch_[thread]->address().As<float>());
    });
  }

  // Calls body(range) for each piece of [0, total).
  template <class Body>
  void ForEachPiece(int64_t total, int64_t size, const Body& body) const {
    ForEach(CeilDiv(total, size), [&](int64_t tile, float*) { body(Piece(total, size, tile)); });
  }

 private:
  ThreadPool& pool_;
  int thread_;
  std::span<const std::unique_ptr<Buffer>> scratch_;
};

struct TiledKernel {
  // Shared by the tiles of one launch.
  int64_t workspace_floats = 0;
  // Private to each tile.
  int64_t scratch_floats = 0;
  std::function<void(const Operands&, const Tiles&)> run;
};

// A tile that streams through memory takes about this many floats: a few microseconds.
inline constexpr int64_t kStreamingTile = 8192;

// Kernels that add up partial results aim for this many tiles, to fill a large machine.
inline constexpr int64_t kEnoughTiles = 64;

// Rounds a number of floats up to whole cache lines.
constexpr int64_t WholeLines(int64_t floats) { return RoundUp(floats, 16); }

// An odd number of lines, so that rows this far apart stay out of one another's cache sets.
constexpr int64_t Spaced(int64_t floats) { return WholeLines(floats) | 16; }

// The size of equal pieces of `total`, so that none is a sliver: about `most`, in whole units.
constexpr int64_t EvenSize(int64_t total, int64_t most, int64_t unit) {
  return RoundUp(CeilDiv(total, CeilDiv(total, most)), unit);
}

using Built = absl::StatusOr<TiledKernel>;

// Cast and Update take every type, and Add any mix of them. The others compute in fp32 whatever
// `types` says, and need ThroughFloats.
Built Build(const Add& op, const Signature& types);
Built Build(const Attention& op, const Signature& types);
Built Build(const AttentionGrad& op, const Signature& types);
Built Build(const BatchNorm& op, const Signature& types);
Built Build(const BatchNormEval& op, const Signature& types);
Built Build(const BatchNormGrad& op, const Signature& types);
Built Build(const BiasGrad& op, const Signature& types);
Built Build(const Binary& op, const Signature& types);
Built Build(const Blend& op, const Signature& types);
Built Build(const Cast& op, const Signature& types);
Built Build(const Clip& op, const Signature& types);
Built Build(const Constant& op, const Signature& types);
Built Build(const Conv2d& op, const Signature& types);
Built Build(const Conv2dInputGrad& op, const Signature& types);
Built Build(const Conv2dWeightGrad& op, const Signature& types);
Built Build(const CrossEntropy& op, const Signature& types);
Built Build(const Dropout& op, const Signature& types);
Built Build(const LayerNorm& op, const Signature& types);
Built Build(const LayerNormGrad& op, const Signature& types);
Built Build(const Linear& op, const Signature& types);
Built Build(const LinearInputGrad& op, const Signature& types);
Built Build(const LinearWeightGrad& op, const Signature& types);
Built Build(const MatMul& op, const Signature& types);
Built Build(const MaxPool2d& op, const Signature& types);
Built Build(const MaxPool2dGrad& op, const Signature& types);
Built Build(const Rearrange& op, const Signature& types);
Built Build(const Reduce& op, const Signature& types);
Built Build(const Relu& op, const Signature& types);
Built Build(const ReluGrad& op, const Signature& types);
Built Build(const Score& op, const Signature& types);
Built Build(const Softmax& op, const Signature& types);
Built Build(const SoftmaxGrad& op, const Signature& types);
Built Build(const Spread& op, const Signature& types);
Built Build(const SquareBlocks& op, const Signature& types);
Built Build(const Unary& op, const Signature& types);
Built Build(const UnaryGrad& op, const Signature& types);
Built Build(const Unscale& op, const Signature& types);
Built Build(const Update& op, const Signature& types);

}  // namespace lockstep::ops::cpu
