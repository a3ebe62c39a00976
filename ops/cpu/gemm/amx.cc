// Products of pairs in Intel's matrix units. A tile is 16 rows of 16 pairs, or of 16 sums.

#include <absl/log/absl_check.h>

#include "ops/cpu/gemm/pairs.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace lockstep::ops::cpu {
namespace {

constexpr int64_t kSide = 16;
// Two tiles each way: four of sums, and two of each factor.
constexpr int64_t kBlock = 2 * kSide;

#if defined(__x86_64__)
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
};

[[gnu::target("amx-tile,amx-bf16")]] void MultiplyTiles(PairProblem& p) {
  static constexpr TileConfig kConfig;
  // The compiler is not told that these instructions read memory.
  asm volatile("" : : "r"(&kConfig) : "memory");
  _tile_loadconfig(&kConfig);
  const int64_t sum_bytes = 4 * p.stride;
  p.upcoming.SpreadOver(CeilDiv(p.rows, kBlock) * CeilDiv(p.columns, kBlock));
  for (int64_t column = 0; column < p.columns; column += kBlock) {
    const Pair* panel = p.panels + column / kBlock * p.panel_step;
    for (int64_t row = 0; row < p.rows; row += kBlock) {
      p.upcoming.Turn();
      float* upper = p.sums + row * p.stride + column;
      float* lower = upper + kSide * p.stride;
      if (p.continues) {
        _tile_loadd(0, upper, sum_bytes);
        _tile_loadd(1, upper + kSide, sum_bytes);
        _tile_loadd(2, lower, sum_bytes);
        _tile_loadd(3, lower + kSide, sum_bytes);
      } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
      }
      for (int64_t k = 0; k < p.depth; k += kSide) {
        const Pair* a = p.a + row * p.row_step + k;
        // A streams, so that it leaves the panel in the first-level cache.
        _tile_stream_loadd(4, a, 4 * p.row_step);
        _tile_loadd(6, panel + k * kBlock, 4 * kBlock);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, panel + k * kBlock + kSide, 4 * kBlock);
        _tile_dpbf16ps(1, 4, 7);
        _tile_stream_loadd(5, a + kSide * p.row_step, 4 * p.row_step);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, upper, sum_bytes);
      _tile_stored(1, upper + kSide, sum_bytes);
      _tile_stored(2, lower, sum_bytes);
      _tile_stored(3, lower + kSide, sum_bytes);
    }
  }
  _tile_release();
}
#else
void MultiplyTiles(PairProblem& /*p*/) { ABSL_CHECK(false) << "AMX is only on x86"; }
#endif

}  // namespace

PairEngine PairEngine::Amx() { return {MultiplyTiles, kBlock, kBlock, kSide, 256, true}; }

}  // namespace lockstep::ops::cpu
