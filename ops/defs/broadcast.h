#pragma once

#include <optional>
#include <string_view>

#include "ops/core/declare.h"
#include "ops/core/function.h"
#include "ops/core/gradient.h"

// The operands of these have one rank, and an axis of size 1 is repeated to fit.
namespace lockstep::ops {

// a, b -> y
struct Binary {
  static constexpr std::string_view kName = "binary";
  static constexpr bool kInPlace = true;
  Arithmetic kind;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  void Differentiate(GradientBuilder& builder) const;
};

// x -> x, repeated to fill `shape`
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  static void Differentiate(GradientBuilder& builder);
};

// x, [factor] -> y, in which `axes` have size 1
//
// The sum times `scale`, or the largest. Only a gradient has a factor, which is shaped like x and
// multiplies each term.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Range axes;
  float scale = 1;
  bool largest = false;

  // x as [outer, terms, inner].
  struct Sizes {
    int64_t outer;
    int64_t terms;
    int64_t inner;
  };
  Sizes SizesFor(const TensorType& x) const;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// Undoes broadcasting: sums x, or its products with `factor`, down to `shape`.
Value SumTo(GradientBuilder& builder, const Shape& shape, Value x,
            std::optional<Value> factor = {});

// The runs of neighbouring axes that are 1 in `to` but not in `from`, outermost first.
std::vector<Range> ReducedRuns(const Shape& from, const Shape& to);

}  // namespace lockstep::ops
