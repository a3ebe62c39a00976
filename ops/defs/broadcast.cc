#include "ops/defs/broadcast.h"

#include <algorithm>

#include "ops/core/gradient.h"
#include "ops/core/loops.h"
#include "ops/core/op.h"
#include "ops/defs/elementwise.h"

namespace lockstep::ops {
namespace {

absl::StatusOr<Shape> CommonShape(const Shape& a, const Shape& b) {
  Shape shape = a;
  bool fits = a.size() == b.size();
  for (size_t axis = 0; fits && axis < a.size(); ++axis) {
    shape[axis] = std::max(a[axis], b[axis]);
    fits = a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1;
  }
  if (fits && BroadcastLoops(shape, a, b).size() <= kMaxLoops) return shape;
  return BadInput("cannot broadcast ", ToString(a), " with ", ToString(b));
}

Value Combine(GradientBuilder& builder, Arithmetic kind, Value a, Value b) {
  return builder.Emit(Binary{kind}, {a, b})[0];
}

Value Affine(GradientBuilder& builder, Value x, float factor, float term = 0) {
  return builder.Emit(Unary{{}, {Function::Kind::kAffine, factor, term}}, {x})[0];
}

}  // namespace

std::vector<Range> ReducedRuns(const Shape& from, const Shape& to) {
  std::vector<Range> runs;
  bool open = false;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1) continue;
    if (to[axis] == 1 && !open) runs.push_back({axis, axis});
    open = to[axis] == 1;
    if (open) runs.back().end = axis + 1;
  }
  return runs;
}

Value SumTo(GradientBuilder& builder, const Shape& shape, Value x, std::optional<Value> factor) {
  const std::vector<Range> runs = ReducedRuns(builder.type(x).shape, shape);
  std::vector<Value> operands = {x};
  if (factor && !runs.empty() && builder.type(*factor) == builder.type(x)) {
    operands.push_back(*factor);
  } else if (factor) {
    operands = {Combine(builder, Arithmetic::kMultiply, x, *factor)};
  }
  for (const Range axes : runs) operands = builder.Emit(Reduce{axes}, operands);
  return operands[0];
}

absl::StatusOr<Types> Binary::Infer(TypesView inputs) {
  ASSIGN_OR_RETURN(Shape shape, CommonShape(inputs[0].shape, inputs[1].shape));
  return Types{{std::move(shape), inputs[0].dtype}};
}

void Binary::Differentiate(GradientBuilder& builder) const {
  using enum Arithmetic;
  const Value a = builder.inputs()[0];
  const Value b = builder.inputs()[1];
  const Value y = builder.outputs()[0];
  const Value dy = builder.output_gradient();
  // What is not wanted is dropped with the other dead nodes.
  const auto sum = [&](Value like, Value x, std::optional<Value> factor = {}) {
    return SumTo(builder, builder.type(like).shape, x, factor);
  };
  switch (kind) {
    case kAdd:
    case kSubtract:
      builder.SetGradient(1, kind == kAdd ? sum(b, dy) : Affine(builder, sum(b, dy), -1));
      return builder.SetGradient(0, sum(a, dy));
    case kMultiply:
      // The first comes last, so that it can take dy's memory.
      builder.SetGradient(1, sum(b, dy, a));
      return builder.SetGradient(0, sum(a, dy, b));
    case kDivide: {
      const Value quotient = Combine(builder, kDivide, dy, b);
      builder.SetGradient(1, Affine(builder, sum(b, quotient, y), -1));
      return builder.SetGradient(0, sum(a, quotient));
    }
    case kMaximum:
    case kMinimum: {
      const Value share = Combine(builder, kKeep, dy, Combine(builder, kEqual, a, y));
      builder.SetGradient(1, sum(b, Combine(builder, kSubtract, dy, share)));
      return builder.SetGradient(0, sum(a, share));
    }
    case kPower: {
      const Value logarithm = builder.Emit(Unary{{}, {Function::Kind::kLog}}, {a})[0];
      const Value lower = Combine(builder, kPower, a, Affine(builder, b, 1, -1));
      builder.SetGradient(
          1, sum(b, Combine(builder, kMultiply, dy, y), Combine(builder, kKeep, logarithm, a)));
      return builder.SetGradient(0, sum(a, Combine(builder, kMultiply, dy, b), lower));
    }
    case kKeep:
      return builder.SetGradient(0, sum(a, Combine(builder, kKeep, dy, b)));
    case kLess:
    case kEqual:
      return;
  }
}

absl::StatusOr<Types> Broadcast::Infer(TypesView inputs) const {
  if (CommonShape(inputs[0].shape, shape).value_or(Shape()) == shape) {
    return Types{{shape, inputs[0].dtype}};
  }
  return BadInput("cannot expand ", ToString(inputs[0].shape), " to ", ToString(shape));
}

void Broadcast::Differentiate(GradientBuilder& builder) {
  builder.SetGradient(
      0, SumTo(builder, builder.type(builder.inputs()[0]).shape, builder.output_gradient()));
}

Reduce::Sizes Reduce::SizesFor(const TensorType& x) const {
  const auto start = x.shape.begin();
  return {Elements({start, start + axes.begin}), Elements({start + axes.begin, start + axes.end}),
          Elements({start + axes.end, x.shape.end()})};
}

absl::StatusOr<Types> Reduce::Infer(TypesView inputs) const {
  TensorType y = inputs[0];
  std::fill_n(y.shape.begin() + axes.begin, axes.size(), 1);
  return Types{y};
}

void Reduce::Differentiate(GradientBuilder& builder) const {
  using enum Arithmetic;
  const Value x = builder.inputs()[0];
  Value dy = builder.output_gradient();
  if (largest) {
    // Ties share it.
    const Value winners = Combine(builder, kEqual, x, builder.outputs()[0]);
    const Value share = Combine(builder, kDivide, dy, builder.Emit(Reduce{axes}, {winners})[0]);
    return builder.SetGradient(0, Combine(builder, kMultiply, winners, share));
  }
  if (scale != 1) dy = Affine(builder, dy, scale);
  builder.SetGradient(0, builder.Emit(Broadcast{builder.type(x).shape}, {dy})[0]);
}

}  // namespace lockstep::ops
