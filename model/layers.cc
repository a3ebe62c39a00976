#include "model/layers.h"

#include <string>

namespace lockstep::model {
namespace {

ops::Extent ExtentOf(const google::protobuf::RepeatedField<int32_t>& sizes) {
  return {sizes[0], sizes[sizes.size() - 1]};
}

template <class Spec>
ops::Window WindowOf(const Spec& spec) {
  return {ExtentOf(spec.kernel_size()), ExtentOf(spec.stride()), ExtentOf(spec.padding())};
}

absl::StatusOr<Features> AddLayer(const v1::Layer& layer, const std::string& name, bool is_last,
                                  Network& network, Features x) {
  // Sizes that PyTorch asks for are inferred here, but must be right if they are given.
  const auto checked = [&](std::string_view field, int64_t given,
                           absl::StatusOr<Features> y) -> absl::StatusOr<Features> {
    if (!y.ok() || given == 0 || given == network.Width(x)) return y;
    return BadInput(field, " is ", given, ", but its input has ", network.Width(x));
  };
  network.Enter(name);
  switch (layer.kind_case()) {
    case v1::Layer::kConv2D: {
      const v1::Conv2d& spec = layer.conv2d();
      return checked("in_channels", spec.in_channels(),
                     network.Conv2d(name, x, spec.out_channels(), WindowOf(spec), {spec.bias()}));
    }
    case v1::Layer::kLinear: {
      const v1::Linear& spec = layer.linear();
      return checked("in_features", spec.in_features(),
                     network.Linear(name, x, spec.out_features(), spec.bias()));
    }
    case v1::Layer::kBatchNorm: {
      const v1::BatchNorm& spec = layer.batch_norm();
      return checked("num_features", spec.num_features(),
                     network.BatchNorm(name, x, spec.eps(), spec.momentum()));
    }
    case v1::Layer::kRelu:
      return network.Relu(x);
    case v1::Layer::kMaxPool2D:
      return network.MaxPool2d(x, WindowOf(layer.max_pool2d()));
    case v1::Layer::kDropout:
      return network.Dropout(x, layer.dropout().p());
    case v1::Layer::kFlatten:
      return network.Flatten(x);
    case v1::Layer::kLogSoftmax:
      // Cross-entropy applies it anyway, and applying it twice changes nothing.
      if (!is_last) return BadInput("can only be the last layer");
      if (layer.log_softmax().dim() == 0) return BadInput("dim must be 1 or -1, the classes");
      return x;
    case v1::Layer::KIND_NOT_SET:
      break;
  }
  return BadInput("is empty");
}

}  // namespace

absl::StatusOr<Features> AddLayers(const v1::ModelSpec& spec, Network& network, Features input) {
  Features x = input;
  for (int i = 0; i < spec.layers_size(); ++i) {
    const v1::Layer& layer = spec.layers(i);
    const auto* kind = v1::Layer::descriptor()->FindFieldByNumber(layer.kind_case());
    ASSIGN_OR_RETURN(x,
                     At(absl::StrCat("model.layers.", i, ".", kind->name()),
                        AddLayer(layer, absl::StrCat(i), i + 1 == spec.layers_size(), network, x)));
  }
  return x;
}

}  // namespace lockstep::model
