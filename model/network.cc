#include "model/network.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/random.h"
#include "base/text.h"

namespace lockstep::model {
namespace {

// Kernels index within a tensor with 32 bits.
absl::Status CheckSize(std::string_view what, const ops::Shape& shape) {
  constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();
  if (ops::Elements(shape) <= kMaxElements) return absl::OkStatus();
  return BadInput(what, " would be ", ops::ToString(shape), ", but a tensor can have at most ",
                  Count(kMaxElements, "element"));
}

}  // namespace

Value Network::Declare(StateTensor tensor, ops::Shape stored_shape) {
  tensor.frozen = Matches(frozen_, tensor);
  tensor.trained &= !tensor.frozen;
  tensor.packed &= tensor.trained;
  ops::TensorType type = {std::move(stored_shape)};
  if (tensor.packed)
    type.dtype = precision_.fp8_copy ? ops::DType::kScaledE4M3 : precision_.packing.weights;
  declared_.push_back({std::move(tensor), graph_.Input(std::move(type))});
  return declared_.back().value;
}

Value Network::Cast(Value x, ops::DType dtype) {
  return graph_.type(x).dtype == dtype ? x : graph_.Apply(ops::Cast{dtype}, {x}).value()[0];
}

std::vector<Value> Network::Affine(const std::string& name, Value x, const ops::Shape& torch_shape,
                                   ChannelOrder order, ops::Shape stored_shape, bool bias,
                                   bool fp8) {
  Enter(name);
  const int64_t fan_in = ops::Elements({torch_shape.begin() + 1, torch_shape.end()});
  const auto spread = static_cast<float>(1 / std::sqrt(static_cast<double>(fan_in)));
  const Value weight = Declare({.name = name + ".weight",
                                .shape = torch_shape,
                                .order = order,
                                .spread = spread,
                                .packed = fp8},
                               std::move(stored_shape));
  std::vector<Value> inputs = {x, fp8 ? weight : Cast(weight, graph_.type(x).dtype)};
  if (bias) {
    const ops::Shape shape = {torch_shape[0]};
    inputs.push_back(Declare({.name = name + ".bias", .shape = shape, .spread = spread}, shape));
  }
  return inputs;
}

absl::StatusOr<Features> Network::Apply(ops::Op op, std::vector<Value> inputs, ChannelOrder order) {
  ASSIGN_OR_RETURN(const std::vector<Value> outputs, graph_.Apply(std::move(op), inputs));
  RETURN_IF_ERROR(CheckSize("a shard's input", graph_.type(inputs[0]).shape));
  RETURN_IF_ERROR(CheckSize("its weight", graph_.type(inputs[inputs.size() > 1 ? 1 : 0]).shape));
  RETURN_IF_ERROR(CheckSize("a shard's output", graph_.type(outputs[0]).shape));
  return Features{outputs[0], order};
}

absl::StatusOr<Features> Network::Conv2d(const std::string& name, Features x, int64_t channels,
                                         const ops::Window& window, const ConvOptions& options) {
  const auto [height, width] = window.kernel;
  if (const ops::TensorType& input = graph_.type(x.value); input.rank() == 4) {
    const ops::Extent padded = window.Padded(ops::ImageExtent(input));
    RETURN_IF_ERROR(CheckSize("a padded image", {input[3], padded.height, padded.width}));
  }
  const int64_t depth = Width(x) / options.groups;
  const size_t weight = declared_.size();
  std::vector<Value> inputs =
      Affine(name, x.value, {channels, depth, height, width}, {depth, height * width},
             {channels, height, width, depth}, options.bias);
  if (options.he_normal) {
    StateTensor& tensor = declared_[weight].tensor;
    tensor.normal = true;
    tensor.spread =
        static_cast<float>(std::sqrt(2 / static_cast<double>(channels * height * width)));
  }
  return Apply(ops::Conv2d{window, false, options.groups}, std::move(inputs));
}

absl::StatusOr<Features> Network::Linear(const std::string& name, Features x, int64_t features,
                                         bool bias) {
  const ops::Shape shape = {features, Width(x)};
  return Apply(ops::Linear{.fp8 = precision_.fp8},
               Affine(name, x.value, shape, x.order, shape, bias, precision_.fp8));
}

absl::StatusOr<Features> Network::BatchNorm(const std::string& name, Features x, double epsilon,
                                            double momentum) {
  Enter(name);
  const ops::Shape shape = {Width(x)};
  const auto declare = [&](const char* suffix, bool trained, float start) {
    return Declare({name + suffix, shape, x.order, trained, start}, shape);
  };
  std::vector<Value> inputs = {x.value, declare(".weight", true, 1), declare(".bias", true, 0),
                               declare(".running_mean", false, 0),
                               declare(".running_var", false, 1)};
  const auto own = std::span(declared_).last(4);
  const auto is_frozen = [](const Declared& entry) { return entry.tensor.frozen; };
  const bool frozen = std::ranges::any_of(own.last(2), is_frozen);
  if (frozen && !std::ranges::all_of(own, is_frozen)) {
    return BadInput("model.freeze names the running statistics of ", name, ", but not all of it");
  }
  if (frozen) inputs.push_back(zeros_.emplace_back(graph_.Input({shape})));
  if (frozen || mode_ == Mode::kEvaluate) {
    return Apply(ops::BatchNormEval{static_cast<float>(epsilon)}, std::move(inputs), x.order);
  }
  inputs.push_back(shard_info_);
  const ops::BatchNorm op = {static_cast<float>(epsilon), static_cast<float>(momentum)};
  ASSIGN_OR_RETURN(const Features y, Apply(op, std::move(inputs), x.order));
  const std::vector<Value>& outputs = graph_.nodes().back().outputs;
  declared_[declared_.size() - 2].change = outputs[2];
  declared_.back().change = outputs[3];
  return y;
}

absl::StatusOr<Features> Network::Relu(Features x) {
  return Apply(ops::Relu{}, {x.value}, x.order);
}

absl::StatusOr<Features> Network::MaxPool2d(Features x, const ops::Window& window) {
  return Apply(ops::MaxPool2d{window}, {x.value});
}

absl::StatusOr<Features> Network::Dropout(Features x, double probability) {
  const uint32_t stream = StreamId(Purpose::kDropout, dropouts_++);
  if (mode_ == Mode::kEvaluate || probability == 0) return x;
  return Apply(ops::Dropout{{}, probability, stream}, {x.value, shard_info_}, x.order);
}

absl::StatusOr<Features> Network::GlobalAverage(Features x) {
  return Apply(ops::GlobalAverage{}, {x.value});
}

absl::StatusOr<Features> Network::Add(Features a, Features b) {
  return Apply(ops::Add{}, {a.value, b.value}, a.order);
}

absl::StatusOr<Features> Network::Flatten(Features x) {
  const ops::TensorType type = graph_.type(x.value);
  if (type.rank() == 2) return x;
  const ChannelOrder order = {type[3], ops::ImageExtent(type).area()};
  return Apply(ops::Reshape{{type[0], order.channels * order.pixels}}, {x.value}, order);
}

}  // namespace lockstep::model
