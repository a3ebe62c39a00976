#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/core/loops.h"

namespace lockstep::model {

// Where a tensor's elements lie in a buffer: nested loops that visit them in row-major order. It
// does not depend on the tensor's shape, so reshaping never moves anything.
class Layout {
 public:
  struct Factor {
    auto operator<=>(const Factor&) const = default;

    int64_t size;
    int64_t stride;
  };
  using Factors = std::vector<Factor>;

  Layout() = default;
  Layout(int64_t offset, const Factors& factors);
  // `count` elements, one after another.
  explicit Layout(int64_t count) : Layout(0, {{count, 1}}) {}

  auto operator<=>(const Layout&) const = default;

  int64_t offset() const { return offset_; }

  // Each axis's own loops. Nothing if a loop lies across the boundary between two axes.
  std::optional<std::vector<Factors>> ByAxis(const ops::Shape& shape) const;

  // Whether it visits all of a buffer of `count`, and always forwards.
  bool IsPermutationOf(int64_t count) const;

  // For a permutation: the fewest elements of which each run, from 0 on, stays in its own place;
  // and the walk over the first `count` elements, which must be whole runs.
  int64_t Period() const;
  Layout Prefix(int64_t count) const;

  // The first strides are of the buffer, and the second of a copy in row-major order.
  ops::Loops Gathering() const;

  // Calls visit(index in row-major order, place in the buffer), counting up the first.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    int64_t index = 0;
    Walk(0, offset_, index, visit);
  }

 private:
  template <class Visit>
  void Walk(size_t depth, int64_t place, int64_t& index, const Visit& visit) const {
    if (factors_.empty()) return visit(index, place);
    const auto [size, stride] = factors_[depth];
    if (depth + 1 == factors_.size()) {
      for (int64_t i = 0; i < size; ++i) visit(index++, place + i * stride);
    } else {
      for (int64_t i = 0; i < size; ++i) Walk(depth + 1, place + i * stride, index, visit);
    }
  }

  int64_t offset_ = 0;
  // As few as will do, so that equal walks compare equal.
  Factors factors_;
};

}  // namespace lockstep::model
