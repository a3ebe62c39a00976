#include "ops/cpu/gemm/narrow_matrix.h"

#include <hwy/cache_control.h>

#include "ops/core/formats.h"

namespace lockstep::ops::cpu {

Block NarrowMatrix::Read(Range rows, Range columns, float* room) const {
  int64_t index = rows.begin * stride + columns.begin;
  if (!IsNarrow(numbers.dtype))
    return {numbers.As<float>() + index, stride, rows.size(), columns.size()};
  // Rows lie too far apart for the processor to guess the next.
  constexpr int64_t kAhead = 4;
  const int64_t row_bytes = StorageBytes(numbers.dtype, columns.size());
  for (int64_t row = 0; row < rows.size(); ++row, index += stride) {
    const char* upcoming = numbers.From(index + kAhead * stride).As<char>();
    for (int64_t byte = 0; byte < row_bytes; byte += 64) hwy::Prefetch(upcoming + byte);
    float* to = room + row * columns.size();
    if (numbers.dtype == DType::kBf16) {
      ToFloats(numbers.As<Bf16>() + index, to, columns.size());
    } else {
      WidenFrom(numbers, index, std::span(to, columns.size()));
    }
  }
  return {room, columns.size(), rows.size(), columns.size()};
}

}  // namespace lockstep::ops::cpu
