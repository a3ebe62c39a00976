// ONNX's operators that make constants, and that move elements.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "model/onnx/interpreter.h"

namespace lockstep::model::onnx {
namespace {

SymbolicValue Constant(const Call& call) {
  Require(
      call.node.attributes.size() == 1 && call.node.attributes.begin()->first.starts_with("value"),
      "needs one plain value");
  const Array& array = call.node.attributes.begin()->second.numbers;
  return {array.shape, array.integer, array.values};
}

SymbolicValue ConstantOfShape(const Call& call) {
  const bool integer =
      call.node.attributes.contains("value") && call.node.attributes.at("value").numbers.integer;
  return call.run.Constant(call.Integers("shape", 0), integer,
                           [value = call.Number("value", 0)](int64_t) { return value; });
}

SymbolicValue RangeOperator(const Call& call) {
  const double start = call.Number("start", 0, 0);
  const double delta = call.Number("delta", 1, 2);
  const double count = std::ceil((call.Number("limit", 0, 1) - start) / delta);
  Require(count < INT32_MAX, "never ends");
  return call.run.Constant({std::llround(std::max(count, 0.0))}, call[0].integer,
                           [=](int64_t i) { return start + delta * static_cast<double>(i); });
}

// As Python reads the end of a slice.
int64_t ClampIndex(int64_t place, int64_t size, int64_t low, int64_t high) {
  return std::max(low, std::min(place < 0 ? place + size : place, high));
}

SymbolicValue ShapeOf(const Call& call) {
  const Shape& shape = call.run.Value(call.node.inputs[0]).shape;
  const int64_t rank = std::ssize(shape);
  const int64_t start = ClampIndex(call.Integer("start", 0), rank, 0, rank);
  const int64_t end = ClampIndex(call.Integer("end", rank), rank, start, rank);
  return call.run.Constant({end - start}, true,
                           [&](int64_t i) { return static_cast<double>(shape[start + i]); });
}

SymbolicValue Cast(const Call& call) {
  const std::set<int64_t> floats = {1, 10, 11, 16};
  constexpr int64_t kBool = 9;
  const int64_t to = call.node.op == "Cast" ? call.Integer("to", 1) : call[1].integer ? 7 : 1;
  Require(to >= 1 && to <= 16 && to != 8 && to != 14 && to != 15, "cannot cast to the type ", to);
  SymbolicValue x = call[0];
  if (to == kBool)
    x = call.run.Combine(Arithmetic::kLess, call.run.Scalar(0),
                         call.run.Apply({Function::Kind::kAbs}, x));
  if (!floats.contains(to) && !x.integer)
    x = call.run.Fold(x, x, true, [](double value, double) { return std::trunc(value); });
  x.integer = !floats.contains(to);
  return x;
}

SymbolicValue Reshape(const Call& call) {
  Shape shape = call.Integers("shape", 1);
  for (int axis = 0; axis < std::min<int64_t>(std::ssize(shape), call[0].rank()); ++axis) {
    if (shape[axis] == 0 && call.Integer("allowzero", 0) == 0) shape[axis] = call[0].shape[axis];
  }
  return call.run.Reshape(call[0], shape);
}

SymbolicValue Flatten(const Call& call) {
  const Shape& shape = call[0].shape;
  const int axis = call.Integer("axis", 1) == call[0].rank() ? call[0].rank() : call.Axis(1);
  return call.run.Reshape(call[0], {ops::Elements({shape.begin(), shape.begin() + axis}), -1});
}

SymbolicValue Squeeze(const Call& call) {
  std::set<int> named;
  for (const int64_t axis : call.Integers("axes", 1)) named.insert(AxisOf(axis, call[0].rank()));
  Shape shape;
  for (int axis = 0; axis < call[0].rank(); ++axis) {
    if (named.empty() ? call[0].shape[axis] != 1 : !named.contains(axis))
      shape.push_back(call[0].shape[axis]);
  }
  return call.run.Reshape(call[0], shape);
}

SymbolicValue Unsqueeze(const Call& call) {
  const std::vector<int64_t> axes = call.Integers("axes", 1);
  std::set<int> named;
  for (const int64_t axis : axes)
    named.insert(AxisOf(axis, call[0].rank() + static_cast<int>(axes.size())));
  Require(named.size() == axes.size(), "names an axis twice");
  Shape shape = call[0].shape;
  for (const int axis : named) shape.insert(shape.begin() + axis, 1);
  return call.run.Reshape(call[0], shape);
}

Shape AllAxes(const SymbolicValue& x) {
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

SymbolicValue Transpose(const Call& call) {
  const Shape plain = AllAxes(call[0]);
  const Shape order = call.Integers("perm", -1, {plain.rbegin(), plain.rend()});
  return call.run.Permute(call[0], {order.begin(), order.end()});
}

SymbolicValue Slice(const Call& call) {
  SymbolicValue x = call[0];
  const Shape starts = call.Integers("starts", 1);
  const Shape ends = call.Integers("ends", 2);
  const Shape axes = call.Integers("axes", 3, AllAxes(x));
  const Shape steps = call.Integers("steps", 4, Shape(starts.size(), 1));
  Require(std::min({ends.size(), axes.size(), steps.size()}) >= starts.size(),
          "has lists of different lengths");
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = AxisOf(axes[i], x.rank());
    const int64_t size = x.shape[axis];
    Require(steps[i] != 0, "has a step of 0");
    const int64_t back = steps[i] < 0 ? 1 : 0;
    const int64_t start = ClampIndex(starts[i], size, 0, size - back);
    const int64_t length = (ClampIndex(ends[i], size, -back, size - back) - start) * (1 - 2 * back);
    x = call.run.Slice(x, axis, start,
                       size == 0 ? 0 : CeilDiv(std::max<int64_t>(0, length), std::abs(steps[i])),
                       steps[i]);
  }
  return x;
}

SymbolicValue Split(const Call& call) {
  const int axis = call.Axis(0);
  const int64_t size = call[0].shape[axis];
  const int64_t count = std::ssize(call.node.outputs);
  Shape even(count);
  for (int64_t i = 0; i < count; ++i)
    even[i] = std::max<int64_t>(0, Piece(size, CeilDiv(size, count), i).size());
  const Shape sizes = call.Integers("split", 1, even);
  Require(std::ssize(sizes) == count && std::reduce(sizes.begin(), sizes.end()) == size &&
              std::ranges::min(sizes) >= 0,
          "cannot split ", size, " into ", ops::ToString(sizes));
  for (int64_t i = 1, start = sizes[0]; i < count; start += sizes[i++]) {
    call.run.Bind(call.node.outputs[i], call.run.Slice(call[0], axis, start, sizes[i]));
  }
  return call.run.Slice(call[0], axis, 0, sizes[0]);
}

SymbolicValue Gather(const Call& call) {
  const int axis = call.Axis(0);
  Shape indices = call.Integers("indices", 1);
  for (int64_t& index : indices) index += index < 0 ? call[0].shape[axis] : 0;
  Shape shape = call[0].shape;
  shape.insert(shape.erase(shape.begin() + axis), call[1].shape.begin(), call[1].shape.end());
  return call.run.Reshape(call.run.Take(call[0], axis, indices), shape);
}

// With its indices' last axis naming the first axes of x, as places in those axes flattened.
Shape FlatIndices(const Call& call, Shape& rest) {
  const Shape& shape = call[0].shape;
  const int64_t depth = call[1].rank() > 0 ? call[1].shape.back() : 0;
  Require(depth > 0 && depth <= call[0].rank() && call.Integer("batch_dims", 0) == 0,
          "has indices that are not supported");
  const Shape indices = call.Integers("indices", 1);
  Shape places(indices.size() / depth);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t size = shape[i % depth];
    Require(-size <= indices[i] && indices[i] < size, "takes element ", indices[i],
            " of an axis of ", size);
    places[i / depth] = places[i / depth] * size + (indices[i] + size) % size;
  }
  rest.assign(shape.begin() + depth, shape.end());
  return places;
}

SymbolicValue GatherNd(const Call& call) {
  Shape rest;
  const Shape places = FlatIndices(call, rest);
  const SymbolicValue rows =
      call.run.Take(call.run.Reshape(call[0], {-1, ops::Elements(rest)}), 0, places);
  rest.insert(rest.begin(), call[1].shape.begin(), call[1].shape.end() - 1);
  return call.run.Reshape(rows, rest);
}

SymbolicValue ScatterNd(const Call& call) {
  Require(call.Text("reduction", "none") == "none", "is supported only without a reduction");
  Shape rest;
  const Shape places = FlatIndices(call, rest);
  const SymbolicValue old = call.run.Reshape(call[0], {-1, ops::Elements(rest)});
  const SymbolicValue both = call.run.Concat(
      {old, call.run.Reshape(call[2], {std::ssize(places), ops::Elements(rest)})}, 0);
  Require(old.shape[0] < 1 << 26, "has too many rows");
  Shape sources(old.shape[0]);
  std::iota(sources.begin(), sources.end(), 0);
  for (int64_t i = 0; i < std::ssize(places); ++i) sources[places[i]] = old.shape[0] + i;
  return call.run.Reshape(call.run.Take(both, 0, sources), call[0].shape);
}

// Which element each place of a padded axis repeats.
Shape PaddedIndices(std::string_view mode, int64_t size, int64_t before, int64_t after) {
  Require(size > 0 && before + size + after < 1 << 24, "cannot pad an axis of ", size,
          " by so much");
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(1, 2 * size - 2);
  Shape sources;
  for (int64_t place = -before; place < size + after; ++place) {
    const int64_t turn = (place % period + period) % period;
    sources.push_back(mode == "edge" ? std::clamp<int64_t>(place, 0, size - 1)
                      : turn < size  ? turn
                                     : period - turn);
  }
  return sources;
}

SymbolicValue Pad(const Call& call) {
  SymbolicValue x = call[0];
  const Shape pads = call.Integers("pads", 1);
  const Shape axes = call.Integers("axes", 3, AllAxes(x));
  const std::string mode = call.Text("mode", "constant");
  Require(pads.size() == 2 * axes.size(), "needs two pads for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = AxisOf(axes[i], x.rank());
    before[axis] = std::max<int64_t>(0, pads[i]);
    after[axis] = std::max<int64_t>(0, pads[axes.size() + i]);
    const int64_t start = before[axis] - pads[i];
    x = call.run.Slice(x, axis, start, x.shape[axis] - start - after[axis] + pads[axes.size() + i]);
    if (mode != "constant" && before[axis] + after[axis] > 0)
      x = call.run.Take(x, axis, PaddedIndices(mode, x.shape[axis], before[axis], after[axis]));
  }
  return mode == "constant" ? call.run.Pad(x, before, after, call.Number("value", 0, 2)) : x;
}

SymbolicValue Tile(const Call& call) {
  SymbolicValue x = call[0];
  const Shape repeats = call.Integers("repeats", 1);
  Require(std::ssize(repeats) == x.rank(), "needs a number for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1)
      x = call.run.Take(
          x, axis, PaddedIndices("wrap", x.shape[axis], 0, (repeats[axis] - 1) * x.shape[axis]));
  }
  return x;
}

SymbolicValue If(const Call& call) {
  const auto branch = call.node.attributes.find(
      call.Number("condition", 0, 0) != 0 ? "then_branch" : "else_branch");
  Require(branch != call.node.attributes.end() && branch->second.graph &&
              branch->second.graph->outputs.size() == call.node.outputs.size(),
          "lacks a branch");
  const Graph& graph = *branch->second.graph;
  call.run.Run(graph);
  for (size_t i = 1; i < graph.outputs.size(); ++i)
    call.run.Bind(call.node.outputs[i], call.run.Value(graph.outputs[i]));
  return call.run.Value(graph.outputs[0]);
}

}  // namespace

Operators ShapeOperators() {
  return {
      {"Cast", Cast},
      {"CastLike", Cast},
      {"Concat", [](const Call& call) { return call.run.Concat(call.Inputs(), call.Axis(0)); }},
      {"Constant", Constant},
      {"ConstantOfShape", ConstantOfShape},
      {"Expand",
       [](const Call& call) { return call.run.Expand(call[0], call.Integers("shape", 1)); }},
      {"Flatten", Flatten},
      {"Gather", Gather},
      {"GatherND", GatherNd},
      {"Identity", [](const Call& call) { return call[0]; }},
      {"If", If},
      {"Pad", Pad},
      {"Range", RangeOperator},
      {"Reshape", Reshape},
      {"ScatterND", ScatterNd},
      {"Shape", ShapeOf},
      {"Size",
       [](const Call& call) {
         return call.run.Constant(
             {}, true, [&](int64_t) { return static_cast<double>(ops::Elements(call[0].shape)); });
       }},
      {"Slice", Slice},
      {"Split", Split},
      {"Squeeze", Squeeze},
      {"Tile", Tile},
      {"Transpose", Transpose},
      {"Unsqueeze", Unsqueeze},
  };
}

}  // namespace lockstep::model::onnx
