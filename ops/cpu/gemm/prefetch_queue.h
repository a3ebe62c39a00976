#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/math.h"
#include "ops/core/dtype.h"

namespace lockstep::ops::cpu {

// Blocks of matrices that will be needed after the product in hand. The product fetches a few of
// their cache lines at a time, so that memory works while it computes.
class PrefetchQueue {
 public:
  // There is room for one block of each factor and one of the result.
  void Add(Numbers first, int64_t stride, int64_t rows, int64_t columns) {
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(first.data) % kLine);
    const int64_t lines = CeilDiv(offset + StorageBytes(first.dtype, columns), kLine);
    blocks_[size_++] = {first.As<char>(), StorageBytes(first.dtype, stride), rows, lines};
    lines_ += rows * lines;
  }

  // In how many calls of Turn all of it is to be fetched.
  void SpreadOver(int64_t turns) { share_ = std::min(CeilDiv(lines_, turns), kMaxShare); }

  void Turn() {
    for (int64_t left = share_; left > 0 && current_ < size_;) {
      Rows& block = blocks_[current_];
      const int64_t end = std::min(block.lines, line_ + left);
      left -= end - line_;
      // Into the second-level cache, since they would not last in the first.
      for (; line_ < end; ++line_) __builtin_prefetch(block.next + line_ * kLine, 0, 2);
      if (line_ < block.lines) return;
      line_ = 0;
      block.next += block.stride;
      if (--block.count == 0) ++current_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  // More than a core can have under way would only stall it.
  static constexpr int64_t kMaxShare = 48;

  struct Rows {
    const char* next;
    int64_t stride;
    int64_t count;
    int64_t lines;
  };

  std::array<Rows, 3> blocks_;
  size_t size_ = 0;
  size_t current_ = 0;
  int64_t line_ = 0;
  int64_t lines_ = 0;
  int64_t share_ = 0;
};

}  // namespace lockstep::ops::cpu
