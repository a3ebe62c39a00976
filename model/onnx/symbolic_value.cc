#include "model/onnx/symbolic_value.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/network.h"

namespace lockstep::model::onnx {
namespace {

constexpr char kMixesSamples[] =
    "works across the samples of a batch, which only BatchNormalization may";

int64_t Product(const Shape& shape, size_t begin, size_t end) {
  return ops::Elements({shape.begin() + begin, shape.begin() + end});
}

// Those of a plain array, as it is broadcast to `shape`.
Layout::Factors FactorsOf(const Shape& own, const Shape& shape) {
  Layout::Factors factors;
  for (size_t back = shape.size(); back > 0; --back) {
    const bool repeats = back > own.size() || own[own.size() - back] == 1;
    factors.push_back({shape[shape.size() - back],
                       repeats ? 0 : Product(own, own.size() - back + 1, own.size())});
  }
  return factors;
}

std::optional<BatchPlace> CommonBatch(const std::vector<SymbolicValue>& data) {
  std::optional<BatchPlace> batch;
  for (const SymbolicValue& x : data) {
    Require(!batch || !x.batch || batch == x.batch, kMixesSamples);
    if (x.batch) batch = x.batch;
  }
  return batch;
}

}  // namespace

SymbolicValue SymbolicOps::Constant(Shape shape, bool integer,
                                    const std::function<double(int64_t)>& element) {
  constexpr int64_t kMaxFolded = 1 << 26;
  Require(shape.size() <= 16 && std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }),
          "would make a tensor of ", ops::ToString(shape));
  folded_ += ops::Elements(shape);
  Require(folded_ <= kMaxFolded, "the model's constants come to over ", kMaxFolded, " numbers");
  std::vector<double> values(ops::Elements(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(i);
  return {std::move(shape), integer, std::make_shared<std::vector<double>>(std::move(values))};
}

SymbolicValue SymbolicOps::Batched(const Tensor& tensor, const Shape& shape) const {
  Require(!shape.empty() && shape[0] % file_batch_ == 0, "needs the batch as its first axis");
  return {.shape = shape,
          .tensor = tensor,
          .batch = BatchPlace{file_batch_ > 1 ? -static_cast<int>(shape.size()) : 0}};
}

Shape SymbolicOps::SampleShape(const SymbolicValue& x) const {
  Shape shape = x.shape;
  if (x.batch && x.batch->axis != 0) shape[x.rank() + x.batch->axis] /= file_batch_;
  return shape;
}

void SymbolicOps::RequireNotBatchAxis(const SymbolicValue& x, int axis) const {
  Require(!x.batch || x.batch->axis != axis - x.rank(), kMixesSamples);
}

Tensor SymbolicOps::Shared(const SymbolicValue& x) {
  Require(!x.batch, "has a weight that depends on the input");
  const Shape shape = x.shape.empty() ? Shape{1} : x.shape;
  if (!x.is_constant()) return model::Reshape(x.tensor, shape);
  return network_.Constant(shape, {x.values->begin(), x.values->end()});
}

Tensor SymbolicOps::AsTensor(const SymbolicValue& x, int rank, bool merged) {
  if (!x.batch) return Shared(x);
  Shape shape = SampleShape(x);
  shape.insert(shape.begin(), rank - x.rank() + (merged ? 0 : 1), 1);
  shape[0] *= network_.options().shard.samples;
  return model::Reshape(x.tensor, shape);
}

SymbolicValue SymbolicOps::Along(const SymbolicValue& x, const Axes& axes,
                                 const std::function<Tensor(const Tensor&, int)>& body) {
  for (const int axis : axes) RequireNotBatchAxis(x, axis);
  const bool merged =
      !x.batch || (x.rank() > 0 && SampleShape(x)[0] == 1 && std::ranges::count(axes, 0) == 0);
  SymbolicValue y = {x.shape, x.integer, nullptr,
                     body(AsTensor(x, x.rank(), merged), merged ? 0 : 1), x.batch};
  for (const int axis : axes) y.shape[axis] = y.tensor[axis + (merged ? 0 : 1)];
  return y;
}

SymbolicValue SymbolicOps::AsBatch(const SymbolicValue& x,
                                   const std::function<Tensor(const Tensor&)>& body) {
  Require(x.rank() > 1, "needs an axis of channels");
  for (int axis = 1; axis < x.rank(); ++axis) RequireNotBatchAxis(x, axis);
  SymbolicValue y = {.tensor = body(AsTensor(x, x.rank(), /*merged=*/true)), .batch = x.batch};
  y.shape = y.tensor.shape;
  y.shape[0] = x.shape[0];
  return y;
}

SymbolicValue SymbolicOps::Gathered(const SymbolicValue& x, Shape shape, const Layout& layout) {
  SymbolicValue y = Constant(std::move(shape), x.integer, [](int64_t) { return 0; });
  std::vector<double> values = *y.values;
  if (!values.empty())
    layout.ForEach([&](int64_t index, int64_t place) { values[index] = (*x.values)[place]; });
  y.values = std::make_shared<std::vector<double>>(std::move(values));
  return y;
}

SymbolicValue SymbolicOps::Reshape(const SymbolicValue& x, const Shape& shape) const {
  Require(shape.size() <= 16, "would make a tensor of ", shape.size(), " axes");
  SymbolicValue y = x;
  y.shape = Resolved(shape, x.shape);
  if (!x.batch || x.batch->axis == 0) return y;
  const int64_t outer = Product(x.shape, 0, x.rank() + x.batch->axis) * x.batch->outer;
  for (int axis = 0; axis < y.rank(); ++axis) {
    const int64_t before = Product(y.shape, 0, axis);
    if (outer % before != 0 || before * y.shape[axis] % (outer * file_batch_) != 0) continue;
    y.batch = {axis - y.rank(), outer / before};
    return y;
  }
  throw ShapeError(kMixesSamples);
}

SymbolicValue SymbolicOps::Permute(const SymbolicValue& x, const Axes& axes) {
  Axes plain(x.rank());
  std::iota(plain.begin(), plain.end(), 0);
  Require(std::ranges::is_permutation(axes, plain), "has no order of its input's ", x.rank(),
          " axes");
  if (axes == plain) return x;
  SymbolicValue y = x;
  const Layout::Factors factors = FactorsOf(x.shape, x.shape);
  Layout::Factors permuted;
  for (int i = 0; i < x.rank(); ++i) {
    y.shape[i] = x.shape[axes[i]];
    permuted.push_back(factors[axes[i]]);
    if (x.batch && x.batch->axis == axes[i] - x.rank()) y.batch = {i - x.rank(), x.batch->outer};
  }
  if (x.is_constant()) return Gathered(x, y.shape, {0, permuted});
  const bool merged = !x.batch || (axes[0] == 0 && SampleShape(x)[0] == 1);
  Axes shifted = merged ? Axes() : Axes{0};
  for (const int axis : axes) shifted.push_back(axis + (merged ? 0 : 1));
  y.tensor = model::Permute(AsTensor(x, x.rank(), merged), shifted);
  return y;
}

SymbolicValue SymbolicOps::Transpose(const SymbolicValue& x) {
  Require(x.rank() == 2, "needs a matrix, but has ", ops::ToString(x.shape));
  return Permute(x, {1, 0});
}

SymbolicValue SymbolicOps::Slice(const SymbolicValue& x, int axis, int64_t start, int64_t count,
                                 int64_t step) {
  if (count == x.shape[axis] && step == 1) return x;
  Shape shape = x.shape;
  shape[axis] = count;
  if (count == 0) return Constant(shape, x.integer, nullptr);
  if (!x.is_constant())
    return Along(x, {axis}, [&](const Tensor& t, int shift) {
      return model::Slice(t, axis + shift, start, count, step);
    });
  Require(start >= 0 && start + (count - 1) * step < x.shape[axis], "reaches beyond an axis of ",
          x.shape[axis]);
  Layout::Factors factors = FactorsOf(x.shape, x.shape);
  const int64_t stride = factors[axis].stride;
  factors[axis] = {count, stride * step};
  return Gathered(x, shape, {start * stride, factors});
}

SymbolicValue SymbolicOps::Take(const SymbolicValue& x, int axis,
                                const std::vector<int64_t>& indices) {
  if (!x.is_constant())
    return Along(x, {axis},
                 [&](const Tensor& t, int shift) { return model::Take(t, axis + shift, indices); });
  for (const int64_t index : indices)
    Require(0 <= index && index < x.shape[axis], "takes element ", index, " of an axis of ",
            x.shape[axis]);
  Shape shape = x.shape;
  shape[axis] = std::ssize(indices);
  const int64_t inner = Product(shape, axis + 1, shape.size());
  return Constant(shape, x.integer, [&](int64_t i) {
    return (
        *x.values)[(i / inner / shape[axis] * x.shape[axis] + indices[i / inner % shape[axis]]) *
                       inner +
                   i % inner];
  });
}

SymbolicValue SymbolicOps::ForOneSample(const SymbolicValue& x,
                                        const std::optional<BatchPlace>& batch) {
  if (x.batch || !batch || batch->axis == 0 || x.rank() + batch->axis < 0) return x;
  const int axis = x.rank() + batch->axis;
  if (x.shape[axis] == 1) return x;
  Shape parts = x.shape;
  parts[axis] = batch->outer;
  parts.insert(parts.begin() + axis + 1, {file_batch_, -1});
  Shape shape = x.shape;
  shape[axis] = -1;
  return Reshape(Slice(Reshape(x, parts), axis + 1, 0, 1), shape);
}

SymbolicValue SymbolicOps::Concat(const std::vector<SymbolicValue>& parts, int axis) {
  SymbolicValue y = {
      .shape = parts[0].shape, .integer = parts[0].integer, .batch = CommonBatch(parts)};
  y.shape[axis] = 0;
  std::vector<int64_t> ends;
  for (const SymbolicValue& part : parts) {
    Shape expected = y.shape;
    if (part.rank() == y.rank()) expected[axis] = part.shape[axis];
    Require(part.shape == expected, "cannot join ", ops::ToString(parts[0].shape), " and ",
            ops::ToString(part.shape));
    ends.push_back(y.shape[axis] += part.shape[axis]);
  }
  if (std::ranges::all_of(parts, &SymbolicValue::is_constant)) {
    const int64_t inner = Product(y.shape, axis + 1, y.shape.size());
    return Constant(y.shape, y.integer, [&](int64_t i) {
      const int64_t place = i / inner % y.shape[axis];
      const auto end = std::ranges::upper_bound(ends, place);
      const SymbolicValue& part = parts[end - ends.begin()];
      return (*part.values)[((i / inner / y.shape[axis] + 1) * part.shape[axis] + place - *end) *
                                inner +
                            i % inner];
    });
  }
  RequireNotBatchAxis(y, axis);
  const bool merged = !y.batch || (axis > 0 && SampleShape(y)[0] == 1);
  std::vector<Tensor> tensors;
  for (const SymbolicValue& part : parts) {
    if (part.shape[axis] == 0) continue;
    Tensor& tensor = tensors.emplace_back(AsTensor(ForOneSample(part, y.batch), y.rank(), merged));
    if (!y.batch || part.batch) continue;
    Shape samples(y.rank() + (merged ? 0 : 1), 1);
    samples[0] = network_.options().shard.samples;
    tensor = model::Expand(tensor, samples);
  }
  y.tensor = model::Concat(tensors, axis + (merged ? 0 : 1));
  return y;
}

SymbolicValue SymbolicOps::Pad(const SymbolicValue& x, const Shape& before, const Shape& after,
                               double value) {
  Axes axes;
  SymbolicValue y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] + after[axis] == 0) continue;
    axes.push_back(axis);
    if (!x.is_constant()) continue;
    const auto border = [&](int64_t size) {
      Shape shape = y.shape;
      shape[axis] = size;
      return Constant(shape, x.integer, [=](int64_t) { return value; });
    };
    y = Concat({border(before[axis]), y, border(after[axis])}, axis);
  }
  if (x.is_constant() || axes.empty()) return y;
  return Along(x, axes, [&](const Tensor& t, int shift) {
    const auto shifted = [&](Shape sizes) {
      sizes.insert(sizes.begin(), shift, 0);
      return sizes;
    };
    return model::Pad(t, shifted(before), shifted(after), static_cast<float>(value));
  });
}

SymbolicValue SymbolicOps::Expand(const SymbolicValue& x, const Shape& shape) {
  const Shape whole = BroadcastShape(x.shape, shape);
  if (x.is_constant()) return Gathered(x, whole, {0, FactorsOf(x.shape, whole)});
  Shape own = x.shape;
  own.insert(own.begin(), whole.size() - own.size(), 1);
  Axes axes;
  for (int axis = 0; axis < std::ssize(own); ++axis) {
    if (own[axis] != whole[axis]) axes.push_back(axis);
  }
  return Along(Reshape(x, own), axes, [&](const Tensor& t, int shift) {
    Shape wanted = t.shape;
    for (const int axis : axes) wanted[axis + shift] = whole[axis];
    return model::Expand(t, wanted);
  });
}

SymbolicValue SymbolicOps::Apply(Function function, const SymbolicValue& x) {
  if (x.is_constant())
    return Constant(x.shape, x.integer,
                    [&](int64_t i) { return ValueOf(function, (*x.values)[i]); });
  SymbolicValue y = x;
  y.tensor = model::Apply(function, x.tensor);
  return y;
}

SymbolicValue SymbolicOps::Fold(const SymbolicValue& a, const SymbolicValue& b, bool integer,
                                const std::function<double(double, double)>& function) {
  Require(a.is_constant() && b.is_constant(), "is supported only for constants");
  const SymbolicValue left = Expand(a, b.shape);
  const SymbolicValue right = Expand(b, a.shape);
  return Constant(left.shape, integer,
                  [&](int64_t i) { return function((*left.values)[i], (*right.values)[i]); });
}

// With a single number it is a function, which needs no second operand.
std::optional<SymbolicValue> SymbolicOps::WithScalar(Arithmetic kind, const SymbolicValue& a,
                                                     const SymbolicValue& b) {
  if (!a.is_scalar() && !b.is_scalar()) return std::nullopt;
  const bool right = b.is_scalar();
  const auto number = static_cast<float>((right ? b : a).values->front());
  using Kind = Function::Kind;
  std::optional<Function> function;
  if (kind == Arithmetic::kAdd) function = {Kind::kAffine, 1, number};
  if (kind == Arithmetic::kSubtract)
    function = right ? Function{Kind::kAffine, 1, -number} : Function{Kind::kAffine, -1, number};
  if (kind == Arithmetic::kMultiply) function = {Kind::kAffine, number};
  if (kind == Arithmetic::kDivide && right) function = {Kind::kAffine, 1 / number};
  if (kind == Arithmetic::kPower && right) function = {Kind::kPower, number};
  if (!function) return std::nullopt;
  return Reshape(Apply(*function, right ? a : b), BroadcastShape(a.shape, b.shape));
}

SymbolicValue SymbolicOps::Combine(Arithmetic kind, const SymbolicValue& a,
                                   const SymbolicValue& b) {
  const bool integer = kind == Arithmetic::kLess || kind == Arithmetic::kEqual ||
                       (a.integer && (b.integer || kind == Arithmetic::kKeep));
  if (a.is_constant() && b.is_constant()) {
    return Fold(a, b, integer, [&](double x, double y) {
      return integer ? std::trunc(ValueOf(kind, x, y)) : ValueOf(kind, x, y);
    });
  }
  if (std::optional<SymbolicValue> simple = WithScalar(kind, a, b)) return *std::move(simple);
  SymbolicValue y = {
      .shape = BroadcastShape(a.shape, b.shape), .integer = integer, .batch = CommonBatch({a, b})};
  const bool merged = y.rank() > 0 && SampleShape(y)[0] == 1;
  const Tensor left = AsTensor(ForOneSample(a, y.batch), y.rank(), merged);
  y.tensor = model::Combine(kind, left, AsTensor(ForOneSample(b, y.batch), y.rank(), merged));
  return y;
}

SymbolicValue SymbolicOps::MatMul(const SymbolicValue& a, const SymbolicValue& b) {
  Require(a.rank() > 0 && b.rank() > 0, "cannot multiply by a scalar");
  if (a.rank() == 1 || b.rank() == 1) {
    const SymbolicValue y =
        MatMul(a.rank() == 1 ? Reshape(a, {1, -1}) : a, b.rank() == 1 ? Reshape(b, {-1, 1}) : b);
    Shape shape = y.shape;
    if (a.rank() == 1) shape.erase(shape.end() - 2);
    if (b.rank() == 1) shape.pop_back();
    return Reshape(y, shape);
  }
  RequireNotBatchAxis(a, a.rank() - 1);
  RequireNotBatchAxis(b, b.rank() - 2);
  SymbolicValue y = {.shape = BroadcastShape({a.shape.begin(), a.shape.end() - 2},
                                             {b.shape.begin(), b.shape.end() - 2}),
                     .batch = CommonBatch({a, b})};
  y.shape.insert(y.shape.end(), {a.shape[a.rank() - 2], b.shape.back()});
  const bool merged = SampleShape(y)[0] == 1 && (y.rank() > 2 || !b.batch);
  const std::optional<BatchPlace> stacked = y.batch && y.batch->axis < -2 ? y.batch : std::nullopt;
  const Tensor left = AsTensor(ForOneSample(a, stacked), y.rank(), merged);
  y.tensor = model::MatMul(left, AsTensor(ForOneSample(b, stacked), y.rank(), merged));
  return y;
}

}  // namespace lockstep::model::onnx
