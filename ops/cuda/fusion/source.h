#pragma once

#include <map>
#include <string>

#include "ops/defs/fused.h"

namespace lockstep::ops::cuda {

// How a chain's [rows, width] is shared among threads. It follows from the shape alone.
struct RowTiling {
  int threads() const { return lanes * groups; }

  int64_t rows;
  int64_t width;
  // A group of `lanes` threads takes a row, and each thread `packs` of `pack` neighbours.
  int pack;
  int packs;
  int lanes;
  // In a block.
  int groups;
};

struct ChainSource {
  // Of a kernel called `Fused`. The number of rows is not in it.
  std::string text;
  RowTiling tiling;
  // For these outputs it leaves a row for each group, whose sum is to be multiplied by the float.
  std::map<int, float> column_sums;
};

// Each link must have a RowForm.
ChainSource SourceOf(const Fused::Chain& chain, size_t inputs);

}  // namespace lockstep::ops::cuda
