#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ops/core/declare.h"
#include "ops/core/loops.h"

namespace lockstep::ops {

// Copies elements of one input. The loops' first strides are of that, and their second ones of the
// output.
struct Move {
  size_t input = 0;
  int64_t from = 0;
  int64_t to = 0;
  Loops loops;
};

// x... -> y: transposing, slicing, padding, rolling and joining.
//
// No element is read twice or written twice, so the gradient is the same moves backwards. What no
// move writes is `fill`.
struct StridedCopy {
  static constexpr std::string_view kName = "strided_copy";
  static constexpr size_t kMaxInputs = 6;
  Shape shape;
  std::vector<Move> moves;
  float fill = 0;

  bool leaves_gaps() const;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// A sparse matrix, with a row for each target.
struct SparseMatrix {
  void Add(int64_t source, double weight);
  void EndRow() { starts.push_back(static_cast<int32_t>(terms.size())); }
  int64_t targets() const { return std::ssize(starts) - 1; }
  SparseMatrix Transposed() const;

  struct Term {
    int32_t source;
    float weight;
  };

  int64_t sources = 0;
  // Of each row's terms, and then their end.
  std::vector<int32_t> starts = {0};
  std::vector<Term> terms;
};

// [outer, sources, inner] -> [outer, targets, inner]: gathering, and average pooling.
struct SparseMatMul {
  static constexpr std::string_view kName = "sparse_matmul";
  std::shared_ptr<const SparseMatrix> matrix;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// -> these values
struct Constant {
  static constexpr std::string_view kName = "constant";
  Shape shape;
  // Of int32 elements, their bits.
  std::shared_ptr<const std::vector<float>> values;
  DType dtype = DType::kF32;

  static Constant Filled(const Shape& shape, float value);

  absl::StatusOr<Types> Infer(TypesView /*inputs*/) const { return Types{{shape, dtype}}; }
};

}  // namespace lockstep::ops
