#include "model/layers/module.h"

#include <cmath>

#include "model/network.h"

namespace lockstep::model {

Module Module::operator/(std::string_view child) const {
  Module module = *this;
  absl::StrAppend(&module.name_, name_.empty() ? "" : ".", child);
  return module;
}

Module Module::With(const LayerOptions& options) const {
  Module module = *this;
  module.options_ = options;
  return module;
}

Module Module::AsHead() const {
  Module module = *this;
  module.options_.is_head = true;
  return module;
}

Module Module::AsNew() const {
  Module module = *this;
  module.options_.may_be_new = true;
  return module;
}

bool Module::training() const { return network_->training(); }

void Module::Enter() const { network_->Enter(name_); }

// A bias has the fans of its weight.
Tensor Module::Declare(std::string_view name, const Shape& shape, const Init& init,
                       const Shape& fans, bool trained) const {
  Enter();
  const int64_t in = ops::Elements(fans) / fans[0];
  const int64_t out = ops::Elements(fans) / (fans.size() > 1 ? fans[1] : 1);
  using enum Init::Fan;
  const int64_t fan = init.fan == kOne   ? 1
                      : init.fan == kIn  ? in
                      : init.fan == kOut ? out
                                         : in + out;
  const auto spread = static_cast<float>(std::sqrt(init.squared_gain / static_cast<double>(fan)));
  return network_->Declare(StateTensor{(*this / name).name_, shape, trained,
                                       static_cast<float>(init.mean), spread, init.normal,
                                       options_.is_head, options_.may_be_new});
}

Tensor Module::Parameter(std::string_view name, const Shape& shape, const Init& init) const {
  return Declare(name, shape, init, shape);
}

void Module::RegisterBuffer(FixedTensor tensor) const {
  tensor.name = (*this / tensor.name).name_;
  network_->Declare(std::move(tensor));
}

void Module::Auxiliary(const Tensor& logits, float weight) const {
  network_->AddAuxiliary(logits, weight);
}

Tensor Module::Conv2d(const Tensor& x, int64_t channels, const Window& window, int64_t groups,
                      bool bias) const {
  Require(x[1] % groups == 0, "groups must divide its input's ", x[1], " channels");
  const Tensor weight =
      Parameter("weight", {channels, x[1] / groups, window.kernel.height, window.kernel.width},
                options_.conv);
  return model::Conv2d(
      x, weight, bias ? Declare("bias", {channels}, options_.conv_bias, weight.shape) : Optional(),
      window, groups);
}

Tensor Module::Conv2d(const Tensor& x, const Conv& conv) const {
  const Window window = {
      {conv.kernel, conv.kernel}, {conv.stride, conv.stride}, {conv.padding, conv.padding}};
  return Conv2d(x, conv.channels, window, conv.groups, conv.bias);
}

Tensor Module::Linear(const Tensor& x, int64_t features, bool bias) const {
  const Tensor weight = Parameter("weight", {features, x[-1]}, options_.linear);
  return model::Linear(
      x, weight,
      bias ? Declare("bias", {features}, options_.linear_bias, weight.shape) : Optional());
}

Tensor Module::BatchNorm(const Tensor& x) const {
  const Shape shape = {x[1]};
  const BatchNormTensors tensors = {Parameter("weight", shape, Init::Filled(1)),
                                    Parameter("bias", shape, kZeros),
                                    Declare("running_mean", shape, kZeros, shape, false),
                                    Declare("running_var", shape, Init::Filled(1), shape, false)};
  return model::BatchNorm(x, tensors, options_.batch_norm_epsilon, options_.momentum);
}

Tensor Module::LayerNorm(const Tensor& x, int first) const {
  const Shape shape(x.shape.begin() + AxisOf(first, x.rank()), x.shape.end());
  const Tensor scale = Parameter("weight", shape, Init::Filled(1));
  return model::LayerNorm(x, first, scale, Parameter("bias", shape, kZeros),
                          options_.layer_norm_epsilon);
}

Tensor Module::GroupNorm(const Tensor& x, int64_t groups, double epsilon) const {
  const Tensor scale = Parameter("weight", {x[1]}, Init::Filled(1));
  return model::GroupNorm(x, groups, scale, Parameter("bias", {x[1]}, kZeros), epsilon);
}

Tensor Module::MaxPool2d(const Tensor& x, int64_t kernel, int64_t stride, int64_t padding,
                         bool ceil_mode) const {
  Enter();
  return model::MaxPool2d(x, {.window = {{kernel, kernel}, {stride, stride}, {padding, padding}},
                              .ceil_mode = ceil_mode});
}

Tensor Module::MultiheadAttention(const Tensor& x, int64_t heads, double dropout) const {
  Require(x.rank() == 3, "needs [samples, tokens, features], but its input has ", x.rank(),
          " axes");
  const Tensor weight = Parameter("in_proj_weight", {3 * x[2], x[2]}, kXavierUniform);
  const Tensor qkv = model::Linear(x, weight, Parameter("in_proj_bias", {3 * x[2]}, kZeros));
  const double scale = std::sqrt(static_cast<double>(heads) / static_cast<double>(x[2]));
  return (*this / "out_proj")
      .With({.linear_bias = kZeros})
      .Linear(SelfAttention(qkv, heads, scale, {}, dropout), x[2]);
}

}  // namespace lockstep::model
