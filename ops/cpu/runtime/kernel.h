#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "ops/core/backend.h"
#include "ops/core/function.h"
#include "ops/cpu/runtime/rows.h"
#include "ops/cpu/runtime/thread_pool.h"

namespace lockstep::ops::cpu {

// How a running kernel spreads its work. A kernel cuts its tiles by shape alone, and a tile writes
// nothing that another reads or writes, so it cannot matter which thread takes which.
class Tiles {
 public:
  Tiles(ThreadPool& pool, int thread, std::span<const std::unique_ptr<Buffer>> scratch)
      : pool_(&pool), thread_(thread), scratch_(scratch) {}
  // Runs each tile at once, for a kernel that is itself part of a tile.
  explicit Tiles(float* scratch) : own_scratch_(scratch) {}

  // Calls body(tile, scratch) for each tile. The scratch memory lasts for that one call.
  template <class Body>
  void ForEach(int64_t count, const Body& body) const {
    ForEachErased(count, [&](int64_t tile, int thread) {
      body(tile, pool_ != nullptr ? scratch_[thread]->address().As<float>() : own_scratch_);
    });
  }

  // Calls body(range) for each piece of [0, total).
  template <class Body>
  void ForEachPiece(int64_t total, int64_t size, const Body& body) const {
    ForEach(CeilDiv(total, size), [&](int64_t tile, float*) { body(Piece(total, size, tile)); });
  }

 private:
  void ForEachErased(int64_t count, ThreadPool::Body body) const {
    if (pool_ != nullptr) return pool_->ForEachTile(thread_, count, body);
    for (int64_t tile = 0; tile < count; ++tile) body(tile, 0);
  }

  ThreadPool* pool_ = nullptr;
  int thread_ = 0;
  float* own_scratch_ = nullptr;
  std::span<const std::unique_ptr<Buffer>> scratch_;
};

struct TiledPacker;

struct TiledKernel {
  // Shared by the tiles of one launch.
  int64_t workspace_floats = 0;
  // Private to each tile.
  int64_t scratch_floats = 0;
  std::function<void(const Operands&, const Tiles&)> run;
  std::shared_ptr<const TiledPacker> packer;
};

// As in a WeightPacker.
struct TiledPacker {
  TiledKernel kernel;
  int64_t floats;
  std::string layout;
};

// A tile that streams through memory takes about this many floats: a few microseconds.
inline constexpr int64_t kStreamingTile = 8192;

// Kernels that add up partial results aim for this many tiles, to fill a large machine.
inline constexpr int64_t kEnoughTiles = 64;

// Rounds a number of floats up to whole cache lines.
constexpr int64_t RoundUpToCacheLine(int64_t floats) { return RoundUp(floats, 16); }

// An odd number of lines, so that rows this far apart stay out of one another's cache sets.
constexpr int64_t PaddedStride(int64_t floats) { return RoundUpToCacheLine(floats) | 16; }

// The size of equal pieces of `total`, so that none is a sliver: about `most`, in whole units.
constexpr int64_t EvenSize(int64_t total, int64_t most, int64_t unit) {
  return RoundUp(CeilDiv(total, CeilDiv(total, most)), unit);
}

using Built = absl::StatusOr<TiledKernel>;

// Each operator has a specialisation. dispatch.cc lists those that read and write the types that
// `types` says. The others take every float for fp32, and need ThroughFloats.
template <class T>
Built Build(const T& op, const Signature& types);

// Calls function(T()), where T is Bf16 if the first input is, and otherwise float.
template <class Function>
TiledKernel ForStorage(const Signature& types, const Function& function) {
  if (types.inputs[0].dtype == DType::kBf16) return function(Bf16{0});
  return function(0.0F);
}

}  // namespace lockstep::ops::cpu
