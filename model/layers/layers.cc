#include "model/layers/layers.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>

#include "model/layers/module.h"

namespace lockstep::model {
namespace {

using Layers = google::protobuf::RepeatedPtrField<v1::Layer>;
using Sizes = google::protobuf::RepeatedField<int32_t>;

// A job that an earlier release queued has no dilation.
Extent ExtentOf(const Sizes& sizes) {
  return sizes.empty() ? Extent() : Extent{sizes[0], sizes[sizes.size() - 1]};
}

template <class Spec>
Window WindowOf(const Spec& spec) {
  return {ExtentOf(spec.kernel_size()), ExtentOf(spec.stride()), ExtentOf(spec.padding())};
}

template <class Spec>
Pooling PoolingOf(const Spec& spec) {
  const Window window = WindowOf(spec);
  Require(2 * window.padding.height <= window.kernel.height &&
              2 * window.padding.width <= window.kernel.width,
          "padding may be at most half of kernel_size");
  return {.window = window, .ceil_mode = spec.ceil_mode()};
}

int DimOf(int dim, const Tensor& x) {
  Require(AxisOf(dim, x.rank()) > 0, "cannot work along axis 0, which counts the samples");
  return AxisOf(dim, x.rank());
}

// Sizes that PyTorch asks for are inferred here, but must be right if they are given.
void CheckGiven(std::string_view field, int64_t given, int64_t actual) {
  Require(given == 0 || given == actual, field, " is ", given, ", but its input has ", actual);
}

Shape OfOneSample(const Tensor& x, const Sizes& sizes) {
  Shape shape = {x[0]};
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  return shape;
}

Tensor AddReduction(Reduction kind, const v1::Reduction& spec, const Tensor& x) {
  Axes axes;
  for (const int dim : spec.dim()) axes.push_back(DimOf(dim, x));
  Shape rest;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(x[axis]);
  }
  if (rest.size() == 1) rest.push_back(1);
  return spec.keepdim() ? Reduce(kind, x, axes) : Reshape(Reduce(kind, x, axes), rest);
}

Tensor AddPadding(const v1::ConstantPad& spec, const Tensor& x) {
  Require(spec.pad_size() % 2 == 0, "pad needs two numbers for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (int i = 0; i < spec.pad_size(); ++i)
    (i % 2 == 0 ? before : after)[DimOf(-1 - i / 2, x)] = spec.pad(i);
  return Pad(x, before, after, static_cast<float>(spec.value()));
}

Tensor AddLayerNorm(const v1::LayerNorm& spec, const Module& module, const Tensor& x) {
  const Sizes& sizes = spec.normalized_shape();
  const int first = DimOf(-std::max(1, sizes.size()), x);
  for (int i = 0; i < sizes.size(); ++i) CheckGiven("normalized_shape", sizes[i], x[first + i]);
  return module.With({.layer_norm_epsilon = spec.eps()}).LayerNorm(x, first);
}

Tensor Join(const v1::Parallel& spec, const std::vector<Tensor>& results) {
  if (spec.combine() == "cat") return Concat(results, DimOf(spec.dim(), results[0]));
  using enum Arithmetic;
  const std::map<std::string, Arithmetic> kinds = {{"add", kAdd},         {"sub", kSubtract},
                                                   {"mul", kMultiply},    {"div", kDivide},
                                                   {"maximum", kMaximum}, {"minimum", kMinimum}};
  Tensor y = results[0];
  for (const Tensor& next : std::span(results).subspan(1)) {
    Require(next.rank() == y.rank(), "its branches give ", y.rank(), " and ", next.rank(), " axes");
    Require(spec.combine() != "matmul" || y.rank() > 2, "matmul needs a matrix for each sample");
    y = spec.combine() == "matmul" ? MatMul(y, next) : Combine(kinds.at(spec.combine()), y, next);
  }
  return y;
}

class Builder {
 public:
  Tensor AddAll(const Layers& layers, const Module& module, const std::string& path, Tensor x) {
    for (int i = 0; i < layers.size(); ++i) {
      const v1::Layer& layer = layers[i];
      const std::string where = absl::StrCat(
          path, ".", i, ".", v1::Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name());
      (module / i).Enter();
      if (layer.has_residual()) {
        x = AddResidual(layer.residual(), module / i, where, x);
      } else if (layer.has_parallel()) {
        x = AddParallel(layer.parallel(), module / i, where, x);
      } else {
        x = Within(where, [&] {
          return Add(layer, module / i, path == "model.layers" && i + 1 == layers.size(), x);
        });
      }
    }
    return x;
  }

 private:
  Tensor AddResidual(const v1::Residual& spec, const Module& module, const std::string& path,
                     const Tensor& x) {
    const Tensor y = AddAll(spec.layers(), module / "layers", path + ".layers", x);
    const Tensor shortcut = AddAll(spec.shortcut(), module / "shortcut", path + ".shortcut", x);
    Require(y.shape == shortcut.shape, path, ": its layers give ", ops::ToString(y.shape),
            " and its shortcut ", ops::ToString(shortcut.shape));
    module.Enter();
    return y + shortcut;
  }

  Tensor AddParallel(const v1::Parallel& spec, const Module& module, const std::string& path,
                     const Tensor& x) {
    std::vector<Tensor> results(spec.branches_size(), x);
    Within(path, [&] {
      if (spec.split().empty()) return;
      const int axis = DimOf(spec.dim(), x);
      Require(spec.split_size() == spec.branches_size(), "split needs a size for each branch");
      CheckGiven("the sum of split",
                 std::reduce(spec.split().begin(), spec.split().end(), int64_t{0}), x[axis]);
      for (int i = 0, start = 0; i < spec.split_size(); start += spec.split(i++))
        results[i] = Slice(x, axis, start, spec.split(i));
    });
    for (int i = 0; i < spec.branches_size(); ++i) {
      results[i] = AddAll(spec.branches(i).layers(), module / "branches" / i,
                          absl::StrCat(path, ".branches.", i, ".layers"), results[i]);
    }
    module.Enter();
    return Within(path, [&] { return Join(spec, results); });
  }

  Tensor Add(const v1::Layer& layer, const Module& module, bool is_last, const Tensor& x) {
    using Kind = Function::Kind;
    switch (layer.kind_case()) {
      case v1::Layer::kConv2D: {
        const v1::Conv2d& spec = layer.conv2d();
        Window window = WindowOf(spec);
        window.dilation = ExtentOf(spec.dilation());
        if (x.rank() == 4) CheckGiven("in_channels", spec.in_channels(), x[1]);
        return module.Conv2d(x, spec.out_channels(), window, std::max(1, spec.groups()),
                             spec.bias());
      }
      case v1::Layer::kLinear:
        if (x.rank() == 4 && !rearranged_) {
          throw ShapeError("needs a flat row of features, but its input is a ", x[1], "x", x[2],
                           "x", x[3], " image; put flatten before it");
        }
        CheckGiven("in_features", layer.linear().in_features(), x[-1]);
        return module.Linear(x, layer.linear().out_features(), layer.linear().bias());
      case v1::Layer::kBatchNorm:
        CheckGiven("num_features", layer.batch_norm().num_features(), x[1]);
        return module
            .With({.batch_norm_epsilon = layer.batch_norm().eps(),
                   .momentum = layer.batch_norm().momentum()})
            .BatchNorm(x);
      case v1::Layer::kLayerNorm:
        return AddLayerNorm(layer.layer_norm(), module, x);
      case v1::Layer::kGroupNorm:
        CheckGiven("num_channels", layer.group_norm().num_channels(), x[1]);
        return module.GroupNorm(x, layer.group_norm().num_groups(), layer.group_norm().eps());
      case v1::Layer::kMultiheadAttention: {
        const v1::MultiheadAttention& spec = layer.multihead_attention();
        CheckGiven("embed_dim", spec.embed_dim(), x[-1]);
        return module.MultiheadAttention(x, spec.num_heads(), spec.dropout());
      }
      case v1::Layer::kParameter: {
        const v1::LearnedTensor& spec = layer.parameter();
        Init init = Init::Normal(spec.std());
        init.mean = spec.mean();
        return Expand(module.Parameter("weight", {spec.shape().begin(), spec.shape().end()}, init),
                      OfOneSample(x, spec.shape()));
      }
      case v1::Layer::kRelu:
        return Relu(x);
      case v1::Layer::kRelu6:
        return Apply(kRelu6, x);
      case v1::Layer::kLeakyRelu:
        return Apply({Kind::kLeakyRelu, static_cast<float>(layer.leaky_relu().negative_slope())},
                     x);
      case v1::Layer::kGelu:
        return Apply({layer.gelu().approximate() == "tanh" ? Kind::kGeluTanh : Kind::kGelu}, x);
      case v1::Layer::kSilu:
        return Apply(kSilu, x);
      case v1::Layer::kSigmoid:
        return Apply(kSigmoid, x);
      case v1::Layer::kTanh:
        return Apply(kTanh, x);
      case v1::Layer::kHardswish:
        return Apply(kHardSwish, x);
      case v1::Layer::kHardsigmoid:
        return Apply(kHardSigmoid, x);
      case v1::Layer::kSoftmax:
        Require(!is_last, "cannot be the last layer, since the loss applies it; leave it out");
        return Softmax(x, DimOf(layer.softmax().dim(), x));
      case v1::Layer::kLogSoftmax:
        // Cross-entropy applies it anyway, and applying it twice changes nothing.
        Require(is_last, "can only be the last layer");
        Require(layer.log_softmax().dim() != 0, "dim must be 1 or -1, the classes");
        return x;
      case v1::Layer::kMaxPool2D:
        return MaxPool2d(x, PoolingOf(layer.max_pool2d()));
      case v1::Layer::kAvgPool2D: {
        Pooling pooling = PoolingOf(layer.avg_pool2d());
        pooling.counts_padding = layer.avg_pool2d().count_include_pad();
        return AvgPool2d(x, pooling);
      }
      case v1::Layer::kAdaptiveAvgPool2D:
        return AdaptiveAvgPool2d(x, ExtentOf(layer.adaptive_avg_pool2d().output_size()));
      case v1::Layer::kDropout:
        return Dropout(x, layer.dropout().p());
      case v1::Layer::kStochasticDepth:
        return StochasticDepth(x, layer.stochastic_depth().p());
      case v1::Layer::kFlatten:
        return Flatten(x,
                       layer.flatten().has_start_dim() ? DimOf(layer.flatten().start_dim(), x) : 1);
      case v1::Layer::kReshape:
        rearranged_ = true;
        return Reshape(x, OfOneSample(x, layer.reshape().shape()));
      case v1::Layer::kPermute:
        Require(AxisOf(layer.permute().dims(0), x.rank()) == 0,
                "dims must start with 0, the samples");
        rearranged_ = true;
        return Permute(x, {layer.permute().dims().begin(), layer.permute().dims().end()});
      case v1::Layer::kNarrow: {
        const v1::Narrow& spec = layer.narrow();
        const int axis = DimOf(spec.dim(), x);
        return Slice(x, axis, spec.start() + (spec.start() < 0 ? x[axis] : 0), spec.length());
      }
      case v1::Layer::kIndexSelect: {
        const v1::IndexSelect& spec = layer.index_select();
        return Take(x, DimOf(spec.dim(), x), {spec.index().begin(), spec.index().end()});
      }
      case v1::Layer::kPad:
        return AddPadding(layer.pad(), x);
      case v1::Layer::kMean:
        return AddReduction(Reduction::kMean, layer.mean(), x);
      case v1::Layer::kSum:
        return AddReduction(Reduction::kSum, layer.sum(), x);
      case v1::Layer::kAmax:
        return AddReduction(Reduction::kMax, layer.amax(), x);
      case v1::Layer::kResidual:
      case v1::Layer::kParallel:
      case v1::Layer::KIND_NOT_SET:
        break;
    }
    throw ShapeError("is empty");
  }

  // Until then, a linear layer on four axes is surely a forgotten flatten.
  bool rearranged_ = false;
};

}  // namespace

Tensor AddLayers(const v1::ModelSpec& spec, const Tensor& images) {
  return Builder().AddAll(spec.layers(), Module(*images.network), "model.layers", images);
}

}  // namespace lockstep::model
