#include <algorithm>
#include <numeric>

#include "model/functional/arrangement.h"
#include "ops/defs/broadcast.h"

namespace lockstep::model {
namespace {

using Integers = TraceNode::Integers;

// A tensor, and where in a larger one it starts.
struct Tile {
  Tensor tensor;
  Shape corner;
};

// Tiles that are `disjoint` may share an input.
Tensor Assemble(const Shape& shape, const std::vector<Tile>& tiles, float fill, bool disjoint) {
  const Tensor& largest = std::ranges::max_element(tiles, {}, [](const Tile& it) {
                            return it.tensor.elements();
                          })->tensor;
  Network& network = *largest.network;
  const Arrangement arrangement(largest, Arrangement::Axes::kWhole);
  ops::StridedCopy op = {arrangement.Of(shape), {}, fill};
  std::vector<Value> inputs;
  for (const Tile& tile : tiles) {
    Tensor part = arrangement.Of(tile.tensor);
    if (part.is_declared || !part.layout.ByAxis(part.shape))
      part = network.Wrap(network.Plain(part), part.shape);
    const Value value = network.Cast(part.source, network.dtype());
    if (!disjoint || inputs.empty() || inputs.back() != value) inputs.push_back(value);
    ops::Move move = {inputs.size() - 1, part.layout.offset()};
    const auto axes = part.layout.ByAxis(part.shape).value_or(std::vector<Layout::Factors>());
    const Shape corner = arrangement.Of(tile.corner);
    int64_t stride = ops::Elements(shape);
    for (int axis = 0; axis < part.rank(); ++axis) {
      stride /= op.shape[axis];
      move.to += corner[axis] * stride;
      int64_t inner = part[axis];
      for (const auto [size, step] : axes[axis])
        move.loops.push_back({size, step, (inner /= size) * stride});
    }
    move.loops = ops::Merged(move.loops);
    op.moves.push_back(std::move(move));
  }
  return arrangement.Restore(network.Apply(std::move(op), inputs)[0], shape);
}

Tensor Join(std::vector<Tensor> parts, int axis, bool disjoint) {
  if (parts.size() == 1) return parts[0];
  TraceNode step = {"Concat", {}, {{"axis", int64_t{axis}}}};
  std::vector<Tile> tiles;
  Shape shape = parts[0].shape;
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    Shape expected = shape;
    if (part.rank() == parts[0].rank()) expected[axis] = part[axis];
    Require(part.shape == expected, "cannot join ", ops::ToString(parts[0].shape), " and ",
            ops::ToString(part.shape), " along axis ", axis);
    tiles.push_back({part, Shape(shape.size())});
    tiles.back().corner[axis] = shape[axis];
    shape[axis] += part[axis];
    step.inputs.emplace_back(part.step);
  }
  return parts[0].network->Traced({step}, [&] { return Assemble(shape, tiles, 0, disjoint); });
}

}  // namespace

int AxisOf(int64_t axis, int rank) {
  Require(-rank <= axis && axis < rank, "names axis ", axis, " of a tensor that has ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape BroadcastShape(const Shape& a, const Shape& b) {
  Shape shape = a.size() > b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t one = a[a.size() - back];
    const int64_t other = b[b.size() - back];
    if (one != other && one != 1 && other != 1)
      throw ShapeError("cannot broadcast ", ops::ToString(a), " with ", ops::ToString(b));
    shape[shape.size() - back] = one == 1 ? other : one;
  }
  return shape;
}

Shape Resolved(Shape shape, const Shape& from) {
  const Shape given = shape;
  const auto free = std::ranges::find(shape, -1);
  if (free != shape.end()) *free = 1;
  const bool are_sizes = std::ranges::all_of(shape, [](int64_t size) { return size >= 0; });
  if (free != shape.end() && are_sizes)
    *free = ops::Elements(from) / std::max<int64_t>(1, ops::Elements(shape));
  if (!are_sizes || ops::Elements(shape) != ops::Elements(from)) {
    throw ShapeError("cannot reshape ", ops::ToString(from), " to ", ops::ToString(given));
  }
  return shape;
}

Tensor Reshape(const Tensor& x, const Shape& shape) {
  Tensor y = x;
  y.shape = Resolved(shape, x.shape);
  if (y.shape == x.shape) return x;
  return x.network->Traced({{"Reshape", {x.step, y.shape}}}, [&] { return y; });
}

Tensor Flatten(const Tensor& x, int start) {
  Shape shape(x.shape.begin(), x.shape.begin() + AxisOf(start, x.rank()));
  shape.push_back(-1);
  return Reshape(x, shape);
}

Tensor Permute(const Tensor& x, const Axes& axes) {
  Integers order;
  for (const int axis : axes) order.push_back(AxisOf(axis, x.rank()));
  Integers plain(x.rank());
  std::iota(plain.begin(), plain.end(), 0);
  if (!std::ranges::is_permutation(order, plain))
    throw ShapeError(ops::ToString(order), " is no order of ", x.rank(), " axes");
  if (order == plain) return x;
  return x.network->Traced({{"Transpose", {x.step}, {{"perm", order}}}}, [&] {
    Tensor y = x.layout.ByAxis(x.shape) ? x : x.network->Wrap(x.network->Plain(x), x.shape);
    const auto loops = y.layout.ByAxis(x.shape).value_or(std::vector<Layout::Factors>());
    Layout::Factors factors;
    for (int i = 0; i < x.rank(); ++i) {
      y.shape[i] = x.shape[order[i]];
      factors.insert(factors.end(), loops[order[i]].begin(), loops[order[i]].end());
    }
    y.layout = {y.layout.offset(), factors};
    return y;
  });
}

Tensor Transpose(const Tensor& x, int first, int second) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[AxisOf(first, x.rank())], axes[AxisOf(second, x.rank())]);
  return Permute(x, axes);
}

Tensor Slice(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step) {
  axis = AxisOf(axis, x.rank());
  const int64_t last = start + (count - 1) * step;
  Require(count > 0 && std::min(start, last) >= 0 && std::max(start, last) < x[axis],
          "cannot take ", count, " from ", start, " on, of an axis of ", x[axis]);
  if (count == x[axis] && (step == 1 || count == 1)) return x;
  const int64_t end = step > 0 ? last + 1 : last - 1 - x[axis];
  return x.network->Traced(
      {{"Slice", {x.step, Integers{start}, Integers{end}, Integers{axis}, Integers{step}}}}, [&] {
        auto loops = x.layout.ByAxis(x.shape);
        Tensor y = loops && (*loops)[axis].size() == 1 ? x : Strided(x);
        std::vector<Layout::Factors> axes =
            y.layout.ByAxis(x.shape).value_or(std::vector<Layout::Factors>());
        const int64_t stride = axes[axis][0].stride;
        axes[axis] = {{count, stride * step}};
        Layout::Factors factors;
        for (const Layout::Factors& own : axes)
          factors.insert(factors.end(), own.begin(), own.end());
        y.shape[axis] = count;
        y.layout = {y.layout.offset() + start * stride, factors};
        return y;
      });
}

Tensor Concat(const std::vector<Tensor>& parts, int axis) {
  axis = AxisOf(axis, parts[0].rank());
  constexpr auto kFanIn = static_cast<int64_t>(ops::StridedCopy::kMaxInputs);
  if (std::ssize(parts) <= kFanIn) return Join(parts, axis, /*disjoint=*/false);
  std::vector<Tensor> groups;
  for (int64_t group = 0; group < kFanIn; ++group) {
    const Range own = EvenPart(std::ssize(parts), kFanIn, group);
    groups.push_back(Concat({parts.begin() + own.begin, parts.begin() + own.end}, axis));
  }
  return Concat(groups, axis);
}

Tensor Pad(const Tensor& x, const Shape& before, const Shape& after, float value) {
  Shape shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += before[axis] + after[axis];
  if (shape == x.shape) return x;
  Integers pads = before;
  pads.insert(pads.end(), after.begin(), after.end());
  // ONNX Runtime merges plain zeros into a MaxPool that follows, which then ignores them.
  const float exported = value == 0 ? -0.0F : value;
  return x.network->Traced({{"Pad", {x.step, pads, exported}}}, [&] {
    return Assemble(shape, {{x, before}}, value, /*disjoint=*/true);
  });
}

Tensor Roll(const Tensor& x, int axis, int64_t shift) {
  axis = AxisOf(axis, x.rank());
  shift = (shift % x[axis] + x[axis]) % x[axis];
  if (shift == 0) return x;
  return Join({Slice(x, axis, x[axis] - shift, shift), Slice(x, axis, 0, x[axis] - shift)}, axis,
              /*disjoint=*/true);
}

Tensor Take(const Tensor& x, int axis, const std::vector<int64_t>& indices) {
  axis = AxisOf(axis, x.rank());
  ops::SparseMatrix matrix = {x[axis]};
  for (const int64_t index : indices) {
    Require(0 <= index && index < x[axis], "takes element ", index, " of an axis of ", x[axis]);
    matrix.Add(index, 1);
    matrix.EndRow();
  }
  if (indices.size() == 1) return Slice(x, axis, indices[0], 1);
  return x.network->Traced({{"Gather", {x.step, indices}, {{"axis", int64_t{axis}}}}},
                           [&] { return SparseMatMul(x, axis, std::move(matrix)); });
}

Tensor Expand(const Tensor& x, const Shape& shape) {
  const Shape whole = BroadcastShape(x.shape, shape);
  if (whole == x.shape) return x;
  return x.network->Traced({{"Expand", {x.step, whole}}}, [&] {
    Shape own = x.shape;
    own.insert(own.begin(), whole.size() - own.size(), 1);
    if (own == whole) return Reshape(x, own);
    return x.network->Wrap(x.network->Apply(ops::Broadcast{whole}, {x.network->Plain(x, own)})[0],
                           whole);
  });
}

}  // namespace lockstep::model
