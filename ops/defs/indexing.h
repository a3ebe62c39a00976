#pragma once

#include "ops/core/declare.h"
#include "ops/defs/integer_math.h"

// These work along the middle axis of [outer, size, inner], on fp32 or, where they say so, int32.
// Indices are int32, and [outer or 1, count, inner or 1]. One that is out of range gives NaN.
namespace lockstep::ops {

// x, indices -> [outer, count, inner]. x may be int32.
struct Gather {
  static constexpr std::string_view kName = "gather";

  static IndexSizes SizesFor(const Signature& types);
  static absl::StatusOr<Types> Infer(TypesView inputs);
  static void Differentiate(GradientBuilder& builder);
};

// [outer, count, inner], indices -> [outer, size, inner]. Each sum starts at 0, and takes its terms
// in the order of the indices.
struct ScatterAdd {
  static constexpr std::string_view kName = "scatter_add";
  int64_t size;

  static IndexSizes SizesFor(const Signature& types);
  absl::StatusOr<Types> Infer(TypesView inputs) const;
  static void Differentiate(GradientBuilder& builder);
};

// x -> its cumulative sums, one term after another. x may be int32.
struct Scan {
  static constexpr std::string_view kName = "scan";
  bool backwards = false;

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[0]}; }
  void Differentiate(GradientBuilder& builder) const;
};

// x -> the indices that sort it, with equal elements in their order. x may be int32.
struct Sort {
  static constexpr std::string_view kName = "sort";
  bool descending = false;

  static absl::StatusOr<Types> Infer(TypesView inputs) {
    return Types{{inputs[0].shape, DType::kI32}};
  }
  static void Differentiate(GradientBuilder& /*builder*/) {}
};

}  // namespace lockstep::ops
