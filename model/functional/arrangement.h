#pragma once

#include <vector>

#include "model/functional.h"
#include "model/network.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::model {

// The order in which a tensor's elements lie, as a permutation of the parts of its axes. An
// operator that does not mind the order works in this one, so that images stay channels-last
// without a copy.
class Arrangement {
 public:
  enum class Axes : uint8_t { kSplit, kWhole };

  Arrangement(const Tensor& x, Axes axes);

  // Makes the axes from `first` through `last` the innermost, in whatever order they had.
  void MoveInnermost(int first, int last);
  // Merges the parts that were moved innermost into one axis, as a linear layer leaves it.
  void MergeInnermost();

  // These take x's shape, or one of that rank in which some axes are 1. Whole axes can be any size.
  Tensor Of(const Tensor& other) const;
  Shape Of(const Shape& shape) const;
  Tensor Restore(Value value, const Shape& shape) const;

  // Reorders the columns of a matrix to match the order in which the innermost axes' elements lie.
  Tensor OfInnermost(const Tensor& rows) const;

  // Where a whole axis has gone.
  int PositionOf(int axis) const;

 private:
  struct Part {
    int axis;
    int64_t size;
    int64_t stride;
    bool innermost = false;
  };

  // Outermost first.
  std::vector<int> Order() const;
  Shape Split(const Shape& shape) const;

  Network& network_;
  std::vector<Part> parts_;
};

// The same tensor, copied if need be so that each axis has a single stride.
Tensor Strided(const Tensor& x);

// For a function that ONNX export does not have.
void RequireNoExport(const Network& network, std::string_view what);

// Maps one axis through a sparse matrix. It makes no entry in the export trace.
Tensor SparseMatMul(const Tensor& x, int axis, ops::SparseMatrix matrix);

}  // namespace lockstep::model
