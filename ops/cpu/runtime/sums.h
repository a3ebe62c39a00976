#pragma once

#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/rows.h"

// Sums over many rows, in tiles.

namespace lockstep::ops::cpu {

// Adds the rows to `total`, each of which one group of tiles has left.
void AddPartials(const Block& partials, float* total, const Tiles& tiles);

// Sums the columns of the first input, which is fp32 or bf16, into this output.
TiledKernel ColumnSums(int64_t rows, int64_t columns, size_t output, DType dtype = DType::kF32);

// Makes a weight's gradient bring the bias's with it, if there is a second output for that.
TiledKernel WithBiasGrad(TiledKernel kernel, int64_t rows, int64_t columns);

}  // namespace lockstep::ops::cpu
