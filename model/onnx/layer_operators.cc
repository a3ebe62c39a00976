// ONNX's products, windows and normalisations.

#include <algorithm>
#include <numeric>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "model/onnx/interpreter.h"

namespace lockstep::model::onnx {
namespace {

using enum Arithmetic;

Optional SharedIfGiven(const Call& call, size_t input) {
  return call.Has(input) ? call.run.Shared(call[input]) : Optional();
}

SymbolicValue Gemm(const Call& call) {
  Interpreter& run = call.run;
  Require(call[0].rank() == 2 && call[1].rank() == 2, "needs two matrices");
  const SymbolicValue a = call.Integer("transA", 0) != 0 ? run.Transpose(call[0]) : call[0];
  const SymbolicValue weight = call.Integer("transB", 0) != 0 ? call[1] : run.Transpose(call[1]);
  const double alpha = call.Number("alpha", 1);
  const double beta = call.Number("beta", 1);
  if (alpha == 1 && !weight.batch &&
      (!call.Has(2) || (beta == 1 && !call[2].batch && call[2].shape == Shape{weight.shape[0]}))) {
    return run.Along(a, {1}, [&](const Tensor& x, int) {
      return Linear(x, run.Shared(weight), SharedIfGiven(call, 2));
    });
  }
  const SymbolicValue product =
      run.Combine(kMultiply, run.MatMul(a, run.Transpose(weight)), run.Scalar(alpha));
  return call.Has(2) ? run.Combine(kAdd, product, run.Combine(kMultiply, call[2], run.Scalar(beta)))
                     : product;
}

// A product of two operands, in which each letter is in at least two of the three terms.
SymbolicValue Einsum(const Call& call) {
  const std::string equation =
      absl::StrReplaceAll(call.Text("equation", ""), {{" ", ""}, {"->", ","}});
  const std::vector<std::string> terms = absl::StrSplit(equation, ',');
  const auto has = [&](size_t term, char letter) {
    return std::ranges::count(terms[term], letter) == 1;
  };
  Require(terms.size() == 3 && call.node.inputs.size() == 2 &&
              std::ssize(terms[0]) == call[0].rank() && std::ssize(terms[1]) == call[1].rank() &&
              std::ranges::all_of(
                  terms[0] + terms[1] + terms[2],
                  [&](char c) { return c != '.' && has(0, c) + has(1, c) + has(2, c) >= 2; }),
          "is supported only as a product of two operands, with every axis named");
  std::string stacked;
  std::string rows;
  std::string summed;
  std::string columns;
  for (const char c : terms[0]) (!has(1, c) ? rows : has(2, c) ? stacked : summed) += c;
  std::ranges::copy_if(terms[1], std::back_inserter(columns), [&](char c) { return !has(0, c); });
  const auto sizes = [&](const std::string& letters) {
    Shape shape;
    for (const char c : letters)
      shape.push_back(has(0, c) ? call[0].shape[terms[0].find(c)]
                                : call[1].shape[terms[1].find(c)]);
    return shape;
  };
  const auto ordered = [&](const SymbolicValue& x, const std::string& from, const std::string& to) {
    Axes axes;
    for (const char c : to) axes.push_back(static_cast<int>(from.find(c)));
    return call.run.Permute(x, axes);
  };
  const auto matrices = [&](size_t input, const std::string& down, const std::string& across) {
    Shape shape = sizes(stacked);
    shape.insert(shape.end(), {ops::Elements(sizes(down)), ops::Elements(sizes(across))});
    return call.run.Reshape(ordered(call[input], terms[input], stacked + down + across), shape);
  };
  const SymbolicValue left = matrices(0, rows, summed);
  const std::string all = stacked + rows + columns;
  return ordered(call.run.Reshape(call.run.MatMul(left, matrices(1, summed, columns)), sizes(all)),
                 all, terms[2]);
}

// A window along one axis is one along the width of images that are one pixel high.
Extent ExtentOf(const Shape& sizes, int64_t least) {
  Require((sizes.size() == 1 || sizes.size() == 2) && std::ranges::min(sizes) >= least &&
              std::ranges::max(sizes) <= 1 << 20,
          "is supported only along one or two axes, with sensible sizes");
  return {sizes.size() == 2 ? sizes[0] : least, sizes.back()};
}

Pooling WindowOf(const Call& call, const Shape& kernel) {
  const Shape ones(kernel.size(), 1);
  Pooling pooling = {.window = {ExtentOf(kernel, 1),
                                ExtentOf(call.Integers("strides", -1, ones), 1),
                                {},
                                ExtentOf(call.Integers("dilations", -1, ones), 1)},
                     .ceil_mode = call.Integer("ceil_mode", 0) != 0,
                     .counts_padding = call.Integer("count_include_pad", 0) != 0};
  Window& window = pooling.window;
  const Shape pads = call.Integers("pads", -1, Shape(2 * kernel.size()));
  Require(pads.size() == 2 * kernel.size() && std::ssize(kernel) + 2 == call[0].rank(),
          "has a window that does not fit its input's axes");
  window.padding = ExtentOf({pads.begin(), pads.begin() + std::ssize(kernel)}, 0);
  Extent after = ExtentOf({pads.begin() + std::ssize(kernel), pads.end()}, 0);
  if (const std::string mode = call.Text("auto_pad", "NOTSET"); mode.starts_with("SAME")) {
    const Extent image = ExtentOf({call[0].shape.begin() + 2, call[0].shape.end()}, 1);
    for (const auto side : {&Extent::height, &Extent::width}) {
      const int64_t stride = window.stride.*side;
      const int64_t total = std::max<int64_t>(
          0, (CeilDiv(image.*side, stride) - 1) * stride + window.reach().*side - image.*side);
      window.padding.*side = mode == "SAME_LOWER" ? CeilDiv(total, 2) : total / 2;
      after.*side = total - window.padding.*side;
    }
  }
  pooling.end_padding = after;
  return pooling;
}

Tensor AsImages(const Tensor& x) { return x.rank() == 3 ? Reshape(x, {x[0], x[1], 1, x[2]}) : x; }

template <class Body>
SymbolicValue OverImages(const Call& call, const Body& body) {
  return call.run.AsBatch(call[0], [&](const Tensor& x) {
    const Tensor y = body(AsImages(x));
    return x.rank() == 3 ? Flatten(y, 2) : y;
  });
}

SymbolicValue Conv(const Call& call) {
  Require(call[1].rank() > 2, "has a weight of ", call[1].rank(), " axes");
  const Pooling sliding = WindowOf(call, {call[1].shape.begin() + 2, call[1].shape.end()});
  const int64_t groups = call.Integer("group", 1);
  Require(groups > 0, "has ", groups, " groups");
  return OverImages(call, [&](const Tensor& x) {
    // Only the uneven part of the padding costs a copy.
    Window window = sliding.window;
    const Extent before = window.padding;
    const Extent after = sliding.end_padding.value_or(before);
    const Extent even = window.padding = {std::min(before.height, after.height),
                                          std::min(before.width, after.width)};
    const Tensor padded = Pad(x, {0, 0, before.height - even.height, before.width - even.width},
                              {0, 0, after.height - even.height, after.width - even.width});
    const Tensor weight = AsImages(call.run.Shared(call[1]));
    return Conv2d(padded, weight, SharedIfGiven(call, 2), window, groups);
  });
}

Operator Pooled(Tensor (*pool)(const Tensor&, const Pooling&)) {
  return [=](const Call& call) {
    const Pooling pooling = WindowOf(call, call.Integers("kernel_shape"));
    return OverImages(call, [&](const Tensor& x) { return pool(x, pooling); });
  };
}

// tf2onnx writes Keras's LayerNormalization so, with the statistics computed in the graph.
SymbolicValue NormaliseByGivenStatistics(const Call& call) {
  Interpreter& run = call.run;
  Require(call[0].rank() >= 2, "needs an input with channels");
  Shape channels(call[0].rank() - 1, 1);
  channels[0] = call[0].shape[1];
  const auto input = [&](size_t index) { return run.Reshape(call[index], channels); };
  const SymbolicValue variance =
      run.Combine(Arithmetic::kAdd, input(4), run.Scalar(call.Number("epsilon", 1e-5)));
  const SymbolicValue factor = run.Combine(
      Arithmetic::kMultiply, run.Apply({Function::Kind::kPower, -0.5F}, variance), input(1));
  const SymbolicValue centred = run.Combine(Arithmetic::kSubtract, call[0], input(3));
  return run.Combine(Arithmetic::kAdd, run.Combine(Arithmetic::kMultiply, centred, factor),
                     input(2));
}

SymbolicValue BatchNormalization(const Call& call) {
  Require(call.Integer("spatial", 1) == 1, "is supported only with spatial = 1");
  if (call[3].batch || call[4].batch) return NormaliseByGivenStatistics(call);
  Interpreter& run = call.run;
  const BatchNormTensors tensors = {run.Shared(call[1]), run.Shared(call[2]), run.Shared(call[3]),
                                    run.Shared(call[4])};
  return run.AsBatch(call[0], [&](const Tensor& x) {
    return BatchNorm(x, tensors, call.Number("epsilon", 1e-5), 1 - call.Number("momentum", 0.9));
  });
}

SymbolicValue GroupNormalization(const Call& call) {
  return call.run.AsBatch(call[0], [&](const Tensor& x) {
    const int64_t groups = call.Integer("num_groups", x[1]);
    Require(groups > 0 && x[1] % groups == 0, "cannot cut its channels into ", groups, " groups");
    // Before operator set 21 there was a number for each group.
    const auto by_channel = [&](size_t input) {
      const Tensor numbers = call.run.Shared(call[input]);
      return numbers.elements() == x[1]
                 ? numbers
                 : Reshape(Expand(Reshape(numbers, {groups, 1}), {groups, x[1] / groups}), {x[1]});
    };
    const Tensor scale = by_channel(1);
    return GroupNorm(x, groups, scale, by_channel(2), call.Number("epsilon", 1e-5));
  });
}

Axes From(int first, int rank) {
  Axes axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

SymbolicValue LayerNormalization(const Call& call) {
  const int first = call.Axis(-1);
  const Tensor scale = call.run.Shared(call[1]);
  return call.run.Along(call[0], From(first, call[0].rank()), [&](const Tensor& x, int shift) {
    return LayerNorm(x, first + shift, scale, SharedIfGiven(call, 2), call.Number("epsilon", 1e-5));
  });
}

SymbolicValue LocalResponseNormalization(const Call& call) {
  const int64_t size = call.Integer("size", 1);
  Require(size > 0 && size <= 1024, "has a size of ", size);
  return call.run.AsBatch(call[0], [&](const Tensor& x) {
    const Tensor squares = Reshape(Apply({Function::Kind::kPower, 2}, x), {x[0], 1, x[1], -1});
    const Tensor means =
        AvgPool2d(squares, {{{size, 1}, {1, 1}, {(size - 1) / 2, 0}}, Extent{size / 2, 0}});
    const Function raise = {Function::Kind::kAffine, static_cast<float>(call.Number("alpha", 1e-4)),
                            static_cast<float>(call.Number("bias", 1))};
    return x * Apply({Function::Kind::kPower, static_cast<float>(-call.Number("beta", 0.75))},
                     Apply(raise, Reshape(means, x.shape)));
  });
}

Tensor LogSoftmax(const Tensor& x, int axis) {
  const Tensor lowered = x - Reduce(Reduction::kMax, x, {axis});
  return lowered - Apply({Function::Kind::kLog},
                         Reduce(Reduction::kSum, Apply({Function::Kind::kExp}, lowered), {axis}));
}

// Before operator set 13 they took all the axes from `axis` on.
Operator SoftmaxOperator(Tensor (*softmax)(const Tensor&, int)) {
  return [=](const Call& call) {
    const bool old = call.run.opset() < 13;
    const int axis = call.Axis(old ? std::min(1, call[0].rank() - 1) : -1);
    return call.run.Along(
        call[0], old ? From(axis, call[0].rank()) : Axes{axis}, [&](const Tensor& x, int shift) {
          return old ? Reshape(softmax(Flatten(x, axis + shift), axis + shift), x.shape)
                     : softmax(x, axis + shift);
        });
  };
}

SymbolicValue DropoutOperator(const Call& call) {
  const double ratio = call.Number("ratio", 0.5, 1);
  Require(ratio >= 0 && ratio <= 1, "has a ratio of ", ratio);
  SymbolicValue y = call[0];
  if (!y.is_constant()) y.tensor = Dropout(y.tensor, ratio);
  return y;
}

}  // namespace

Operators LayerOperators() {
  return {
      {"AveragePool", Pooled(AvgPool2d)},
      {"BatchNormalization", BatchNormalization},
      {"Conv", Conv},
      {"Dropout", DropoutOperator},
      {"Einsum", Einsum},
      {"Gemm", Gemm},
      {"GroupNormalization", GroupNormalization},
      {"InstanceNormalization", GroupNormalization},
      {"LRN", LocalResponseNormalization},
      {"LayerNormalization", LayerNormalization},
      {"LogSoftmax", SoftmaxOperator(LogSoftmax)},
      {"MatMul", [](const Call& call) { return call.run.MatMul(call[0], call[1]); }},
      {"MaxPool", Pooled(MaxPool2d)},
      {"Softmax", SoftmaxOperator(Softmax)},
  };
}

}  // namespace lockstep::model::onnx
