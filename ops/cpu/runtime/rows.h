#pragma once

#include <cstdint>
#include <string>

// Vectorised moves and sums over matrices of floats, for kernels to build their tiles from.

namespace lockstep::ops::cpu {

// A row-major matrix, or a block within one.
struct Block {
  const float* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
};

// to[c * stride + r] = from(r, c)
void Transpose(const Block& from, float* to, int64_t stride);

// to[r * stride + c] += from(r, c), row after row. With a stride of 0 this sums the columns.
void AddRows(const Block& from, float* to, int64_t stride);

void RectifyInPlace(float* values, int64_t count);

// The one that kernels dispatch to on this processor.
std::string InstructionSet();

}  // namespace lockstep::ops::cpu
