#pragma once

#include <cstdint>

#include "ops/cpu/gemm/prefetch_queue.h"
#include "ops/cpu/runtime/rows.h"

// The inner loops of products in bf16, whose depth is taken two elements at a time.
//
// Each sum is one chain of fp32 multiply-adds, in which a pair's odd element goes first. That is
// what vdpbf16ps computes, so processors with and without it agree, however they cut the work.

namespace lockstep::ops::cpu {

// Two neighbours along the depth, the even one in the low half.
using Pair = uint32_t;

// sums = A x B, or with `continues` the chains go on from what the sums hold. It may also compute
// the rows and columns up to its engine's next whole unit, for which all three must have room.
struct PairProblem {
  int64_t rows;
  int64_t columns;
  // In pairs, as the steps are. It is at most the engine's layer.
  int64_t depth;

  // Its rows are whole multiples of 16 apart, and may start at any bf16.
  const Pair* a;
  int64_t row_step;

  // Each panel has `depth` rows of the engine's width.
  const Pair* panels;
  int64_t panel_step;

  float* sums;
  int64_t stride;
  bool continues;

  PrefetchQueue upcoming;
};

// What multiplies pairs on this processor.
struct PairEngine {
  static PairEngine Portable();
  // It adds in an order of its own.
  static PairEngine Amx();

  void (*multiply)(PairProblem&);
  // Of a panel. It divides kPairColumns.
  int64_t width;
  // This divides kPairRows.
  int64_t row_unit;
  // In pairs. The depth is filled up to it with zeros.
  int64_t depth_unit;
  // In pairs: the depth that one problem takes.
  int64_t layer;
  bool amx;

  // Whether it reads no row and writes no sum beyond a problem of this size.
  bool IsExactFor(int64_t rows, int64_t columns) const {
    return amx ? rows % row_unit == 0 && columns % width == 0 : rows % 2 == 0 && columns % 16 == 0;
  }
};

inline constexpr int64_t kPairRows = 96;
inline constexpr int64_t kPairColumns = 64;

// Pairs up each two of an even number of rows, which are in bf16 or are rounded to it. A row of
// pairs is cut into runs of `width`, which start `step` apart, and the next row starts `width`
// later. It reads and writes whole multiples of 16.
void Interleave(Numbers rows, int64_t stride, int64_t count, int64_t columns, int64_t width,
                int64_t step, Pair* to);

// to[r * stride + c] = relu(sums(r, c) + bias[c]). The bias may be null.
void FinishSums(const Block& sums, const float* bias, bool relu, float* to, int64_t stride);
void FinishSums(const Block& sums, const float* bias, bool relu, Bf16* to, int64_t stride);

}  // namespace lockstep::ops::cpu
