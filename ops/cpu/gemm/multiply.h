#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/cpu/runtime/rows.h"

// The matrix product C = A x B behind small linear layers and the dense convolutions.
//
// A is read where it lies: each row is a start and a walk, so a row can as well be a window of an
// image. B is packed into panels a few vectors wide. Each element of C is one chain of
// multiply-adds in the order of the walk, whatever block of C it is computed with.

namespace lockstep::ops::cpu {

// Visits `runs` x `run_length` elements.
struct Walk {
  int64_t run_length;
  int64_t step = 1;
  int64_t runs = 1;
  int64_t run_step = 0;

  int64_t length() const { return runs * run_length; }
};

struct GemmProblem {
  const float* a;
  // Where each row of A starts, from `a`.
  std::span<const int32_t> row_starts;
  Walk walk;

  // Each panel is walk.length() rows of `panel_width`.
  const float* panels;
  int64_t panel_width;
  int64_t columns;

  float* c;
  int64_t c_stride;
  const float* column_bias = nullptr;
  bool add_to_c = false;
  bool relu = false;
};

void Multiply(const GemmProblem& product);

// The width that wastes least for a B of this many columns.
int64_t PanelWidth(int64_t columns);

// Both fill the last panel up with zeros. The second packs the transpose of `b`.
void PackPanels(const Block& b, int64_t width, float* panels);
void PackPanelsTransposed(const Block& b, int64_t width, float* panels);

// The row starts of an ordinary matrix.
std::vector<int32_t> EvenRowStarts(int64_t rows, int64_t stride);

}  // namespace lockstep::ops::cpu
