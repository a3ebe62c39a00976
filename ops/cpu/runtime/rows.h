#pragma once

#include <cstdint>

// Vectorised moves and sums over matrices of floats, for kernels to build their tiles from.

namespace lockstep::ops::cpu {

// The upper half of a float.
using Bf16 = uint16_t;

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

// These round as ops::Narrow does.
void ToFloats(const Bf16* from, float* to, int64_t count);
void ToBf16(const float* from, Bf16* to, int64_t count);

}  // namespace lockstep::ops::cpu
