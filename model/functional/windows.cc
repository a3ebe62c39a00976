#include <algorithm>
#include <cmath>
#include <limits>

#include "model/functional/arrangement.h"
#include "ops/defs/conv.h"
#include "ops/defs/pool.h"

namespace lockstep::model {
namespace {

using Integers = TraceNode::Integers;
using Side = int64_t Extent::*;

Extent ExtentOf(const Tensor& images) {
  Require(images.rank() != 2, "needs images, but its input is a flat row of ", images[-1],
          " features");
  Require(images.rank() == 4, "needs images, but its input has ", images.rank(), " axes");
  return {images[2], images[3]};
}

// Kernels index within a padded image with 32 bits.
void CheckPaddedImage(int64_t channels, Extent padded) {
  const Shape shape = {channels, padded.height, padded.width};
  Require(ops::Elements(shape) <= std::numeric_limits<int32_t>::max(), "a padded image would be ",
          ops::ToString(shape), ", which is too large");
}

// Compiling a convolution lists its windows, their taps, and the phases of its stride. Windows
// count for less, so that a U-Net can still score an image of 8,000 pixels a side.
void ReserveWindowTables(const Tensor& weight, const Window& window, Extent windows) {
  weight.network->ReserveConstants(windows.area() / 4 + 4 * (weight.elements() / weight[0]) +
                                   6 * ops::Elements({window.stride.height, window.stride.width}));
}

Value ChannelsLast(const Tensor& x) {
  return x.network->Plain(Permute(x, {0, 2, 3, 1}), {x[0], x[2], x[3], x[1]});
}

Tensor ChannelsFirst(Network& network, Value images) {
  return Permute(network.Wrap(images, network.type(images).shape), {0, 3, 1, 2});
}

TraceNode TraceNodeOf(std::string op, const Tensor& x, const Window& window, Extent end_padding) {
  const auto both = [](Extent extent) { return Integers{extent.height, extent.width}; };
  return {std::move(op),
          {x.step},
          {{"kernel_shape", both(window.kernel)},
           {"strides", both(window.stride)},
           {"dilations", both(window.dilation)},
           {"pads", Integers{window.padding.height, window.padding.width, end_padding.height,
                             end_padding.width}}}};
}

// A pooling along the height or the width.
struct PoolingAxis {
  PoolingAxis(const Pooling& pooling, Extent image, Side side)
      : input(image.*side),
        kernel(pooling.window.kernel.*side),
        stride(pooling.window.stride.*side),
        dilation(pooling.window.dilation.*side),
        reach(pooling.window.reach().*side),
        before(pooling.window.padding.*side),
        after(pooling.end_padding.value_or(pooling.window.padding).*side) {
    const int64_t room = input + before + after - reach + (pooling.ceil_mode ? stride - 1 : 0);
    const Extent whole = pooling.window.reach();
    Require(room >= 0, "a ", whole.height, "x", whole.width,
            " kernel does not fit its input, which is ", image.height, "x", image.width);
    Require(before < reach && after < reach, "its padding must be less than its kernel");
    output = room / stride + 1;
    if ((output - 1) * stride >= input + before) --output;
  }

  // The padding that the last window needs, which may be negative.
  int64_t needed_after() const { return (output - 1) * stride + reach - before - input; }

  ops::SparseMatrix Averages(Network& network, bool counts_padding) const {
    Require(output * kernel < 1 << 26, "its windows are too large");
    network.ReserveConstants(output * kernel);
    ops::SparseMatrix matrix = {input};
    for (int64_t window = 0; window < output; ++window) {
      std::vector<int64_t> inside;
      int64_t counted = 0;
      for (int64_t tap = 0; tap < kernel; ++tap) {
        const int64_t place = window * stride - before + tap * dilation;
        if (place >= 0 && place < input) inside.push_back(place);
        if (place < input + after) ++counted;
      }
      for (const int64_t place : inside)
        matrix.Add(place, 1 / static_cast<double>(counts_padding ? counted : std::ssize(inside)));
      matrix.EndRow();
    }
    return matrix;
  }

  int64_t input;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t reach;
  int64_t before;
  int64_t after;
  int64_t output;
};

std::span<const ops::SparseMatrix::Term> RowOf(const ops::SparseMatrix& matrix, int64_t row) {
  return std::span(matrix.terms)
      .subspan(matrix.starts[row], matrix.starts[row + 1] - matrix.starts[row]);
}

// Small windows take one pass, and large ones a pass each way.
Tensor MapPixels(const Tensor& x, ops::SparseMatrix down, ops::SparseMatrix across) {
  const Shape shape = {x[0], x[1], down.targets(), across.targets()};
  if (std::ssize(down.terms) * std::ssize(across.terms) >
      std::min<int64_t>(16 * x[2] * x[3], 1 << 22)) {
    return SparseMatMul(SparseMatMul(x, 2, std::move(down)), 3, std::move(across));
  }
  x.network->ReserveConstants(shape[2] * shape[3]);
  ops::SparseMatrix both = {x[2] * x[3]};
  for (int64_t pixel = 0; pixel < shape[2] * shape[3]; ++pixel) {
    for (const auto [row, row_weight] : RowOf(down, pixel / shape[3])) {
      for (const auto [column, weight] : RowOf(across, pixel % shape[3]))
        both.Add(row * x[3] + column, double{row_weight} * weight);
    }
    both.EndRow();
  }
  return Reshape(SparseMatMul(Flatten(x, 2), 2, std::move(both)), shape);
}

ops::SparseMatrix AdaptiveAverages(int64_t input, int64_t output) {
  ops::SparseMatrix matrix = {input};
  for (int64_t window = 0; window < output; ++window) {
    const Range own = {window * input / output, CeilDiv((window + 1) * input, output)};
    for (int64_t place = own.begin; place < own.end; ++place)
      matrix.Add(place, 1 / static_cast<double>(own.size()));
    matrix.EndRow();
  }
  return matrix;
}

// [targets, sources]
Tensor AsMatrix(const Tensor& like, const ops::SparseMatrix& matrix) {
  like.network->ReserveConstants(matrix.targets() * matrix.sources);
  std::vector<float> values(matrix.targets() * matrix.sources);
  for (int64_t row = 0; row < matrix.targets(); ++row) {
    for (const auto [source, weight] : RowOf(matrix, row))
      values[row * matrix.sources + source] += weight;
  }
  return Constant(like, {matrix.targets(), matrix.sources}, std::move(values));
}

Tensor DilatedMaxPool(const Tensor& x, const PoolingAxis& along, int axis) {
  Shape before(4);
  Shape after(4);
  before[axis] = along.before;
  after[axis] = std::max<int64_t>(0, along.needed_after());
  const Tensor padded = Pad(x, before, after, -INFINITY);
  Tensor largest = Slice(padded, axis, 0, along.output, along.stride);
  for (int64_t tap = 1; tap < along.kernel; ++tap) {
    largest = Combine(Arithmetic::kMaximum, largest,
                      Slice(padded, axis, tap * along.dilation, along.output, along.stride));
  }
  return largest;
}

}  // namespace

Tensor Conv2d(const Tensor& x, const Tensor& weight, const Optional& bias, const Window& window,
              int64_t groups) {
  const Extent image = ExtentOf(x);
  const Extent padded = window.Padded(image);
  CheckPaddedImage(x[1], padded);
  Require(!bias || bias->elements() == weight[0], "its bias does not fit its ", weight[0],
          " outputs");
  TraceNode step = TraceNodeOf("Conv", x, window, window.padding);
  step.attributes["group"] = groups;
  step.inputs.emplace_back(weight.step);
  if (bias) step.inputs.emplace_back(bias->step);
  Network& network = *x.network;
  return network.Traced({step}, [&] {
    const auto [height, width] = window.kernel;
    // Windows that tile the image are gathered first, which leaves a plain matrix product.
    if (groups == 1 && height * width > 1 && window.stride == window.kernel &&
        window.reach() == window.kernel && padded == image && image.height % height == 0 &&
        image.width % width == 0 && weight[1] == x[1]) {
      const Shape grid = {x[0], x[1], image.height / height, height, image.width / width, width};
      const Tensor patches =
          Reshape(Permute(Reshape(x, grid), {0, 3, 5, 1, 2, 4}), {x[0], -1, grid[2], grid[4]});
      return Conv2d(patches, Reshape(Permute(weight, {0, 2, 3, 1}), {weight[0], -1, 1, 1}), bias,
                    {}, 1);
    }
    network.MarkAsMatrix(weight);
    std::vector<Value> inputs = {ChannelsLast(x), ChannelsLast(weight)};
    if (bias) inputs.push_back(network.Plain(*bias, {weight[0]}, ops::DType::kF32));
    const Value y = network.Apply(ops::Conv2d{window, false, groups}, inputs)[0];
    ReserveWindowTables(weight, window, ops::ImageExtent(network.type(y)));
    return ChannelsFirst(network, y);
  });
}

Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups,
                       Extent size) {
  const Extent image = ExtentOf(x);
  const Extent padded = window.Padded(size);
  Require(weight[0] == x[1] && x[1] % groups == 0 && padded.height >= window.reach().height &&
              padded.width >= window.reach().width && window.Output(size) == image,
          "its weight or its output's size does not fit its input");
  CheckPaddedImage(weight[1] * groups, padded);
  ReserveWindowTables(weight, window, image);
  TraceNode step = TraceNodeOf("ConvTranspose", x, window, window.padding);
  step.attributes["group"] = groups;
  step.attributes["output_padding"] =
      Integers{(padded.height - window.reach().height) % window.stride.height,
               (padded.width - window.reach().width) % window.stride.width};
  step.inputs.emplace_back(weight.step);
  return x.network->Traced({step}, [&] {
    const ops::Conv2dInputGrad op = {window, size, false, groups};
    return ChannelsFirst(*x.network,
                         x.network->Apply(op, {ChannelsLast(x), ChannelsLast(weight)})[0]);
  });
}

Tensor Mix(const Tensor& x, int axis, ops::SparseMatrix matrix) {
  if (x.network->options().export_trace == nullptr) return SparseMatMul(x, axis, std::move(matrix));
  return Transpose(Linear(Transpose(x, axis, -1), AsMatrix(x, matrix), {}), axis, -1);
}

Tensor MaxPool2d(const Tensor& x, const Pooling& pooling) {
  const Window& window = pooling.window;
  const PoolingAxis down(pooling, ExtentOf(x), &Extent::height);
  const PoolingAxis across(pooling, ExtentOf(x), &Extent::width);
  if (window.reach() != window.kernel) return DilatedMaxPool(DilatedMaxPool(x, down, 2), across, 3);
  // The argmax is an int32 within the window.
  Require(window.kernel.area() <= std::numeric_limits<int32_t>::max(), "its windows are too large");
  const Extent end = {std::max(down.after, down.needed_after()),
                      std::max(across.after, across.needed_after())};
  return x.network->Traced({TraceNodeOf("MaxPool", x, window, end)}, [&] {
    const ops::MaxPool2d op = {
        window, false, {end.height - down.before, end.width - across.before}};
    return ChannelsFirst(*x.network, x.network->Apply(op, {ChannelsLast(x)})[0]);
  });
}

Tensor AvgPool2d(const Tensor& x, const Pooling& pooling) {
  const PoolingAxis down(pooling, ExtentOf(x), &Extent::height);
  const PoolingAxis across(pooling, ExtentOf(x), &Extent::width);
  if (pooling.window.kernel == ExtentOf(x) &&
      down.before + down.after + across.before + across.after == 0)
    return GlobalAverage(x);
  TraceNode step = TraceNodeOf("AveragePool", x, pooling.window, {down.after, across.after});
  step.attributes["ceil_mode"] = int64_t{pooling.ceil_mode};
  step.attributes["count_include_pad"] = int64_t{pooling.counts_padding};
  return x.network->Traced({step}, [&] {
    return MapPixels(x, down.Averages(*x.network, pooling.counts_padding),
                     across.Averages(*x.network, pooling.counts_padding));
  });
}

Tensor AdaptiveAvgPool2d(const Tensor& x, Extent size) {
  const Extent image = ExtentOf(x);
  if (image == size) return x;
  if (image.height % size.height == 0 && image.width % size.width == 0) {
    const Extent kernel = {image.height / size.height, image.width / size.width};
    return AvgPool2d(x, {{kernel, kernel}});
  }
  x.network->ReserveConstants(image.height + image.width + size.height + size.width);
  const ops::SparseMatrix down = AdaptiveAverages(image.height, size.height);
  const ops::SparseMatrix across = AdaptiveAverages(image.width, size.width);
  if (x.network->options().export_trace == nullptr) return MapPixels(x, down, across);
  // ONNX has no such operator.
  const Tensor rows = MatMul(AsMatrix(x, down), x);
  return MatMul(rows, Transpose(AsMatrix(x, across)));
}

}  // namespace lockstep::model
