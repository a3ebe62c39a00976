#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ops/core/dtype.h"

namespace lockstep::ops {

// Row-major. The first axis counts samples, and images are [samples, height, width, channels].
using Shape = std::vector<int64_t>;

int64_t Elements(const Shape& shape);

// "[32, 10]".
std::string ToString(const Shape& shape);

struct TensorType {
  Shape shape;
  DType dtype = DType::kF32;

  int64_t operator[](size_t axis) const { return shape[axis]; }
  size_t rank() const { return shape.size(); }
  int64_t elements() const { return Elements(shape); }
  // Along the last axis.
  int64_t rows() const { return elements() / shape.back(); }
  int64_t bytes() const { return StorageBytes(dtype, elements()); }
  bool operator==(const TensorType&) const = default;
};

using Types = std::vector<TensorType>;
using TypesView = std::span<const TensorType>;

}  // namespace lockstep::ops
