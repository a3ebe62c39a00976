#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/functional.h"
#include "model/state_tensor.h"

namespace lockstep::model {

// How a tensor starts: uniform or normal around `centre`, with a spread of sqrt(square / fan).
struct Start {
  enum class Fan : uint8_t { kOne, kIn, kOut, kBoth };

  static constexpr Start Filled(double value) { return {.centre = value}; }
  static constexpr Start Normal(double deviation) {
    return {deviation * deviation, Fan::kOne, true};
  }

  double square = 0;
  Fan fan = Fan::kOne;
  bool normal = false;
  double centre = 0;
};

inline constexpr Start kZeros;
inline constexpr Start kTorchDefault = {1, Start::Fan::kIn};
inline constexpr Start kHeByFanIn = {2, Start::Fan::kIn, true};
inline constexpr Start kHeByFanOut = {2, Start::Fan::kOut, true};
inline constexpr Start kXavierUniform = {6, Start::Fan::kBoth};

// What the modules of an architecture have in common.
struct Style {
  Start conv = kTorchDefault;
  Start conv_bias = kTorchDefault;
  Start linear = kTorchDefault;
  Start linear_bias = kTorchDefault;
  double batch_norm_epsilon = 1e-5;
  double momentum = 0.1;
  double layer_norm_epsilon = 1e-5;
  // Then its tensors are replaced if the weights are for other classes.
  bool is_head = false;
  // Then starting weights may lack its tensors.
  bool may_be_new = false;
};

// A square convolution.
struct Conv {
  int64_t channels;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  // By default, what keeps the size.
  int64_t padding = (kernel - 1) / 2;
  bool bias = false;
};

// A place in PyTorch's tree of modules. Calling a layer there declares its tensors under that name.
class Module {
 public:
  explicit Module(Network& network) : network_(&network) {}

  Module operator/(std::string_view child) const;
  Module operator/(int64_t child) const { return *this / absl::StrCat(child); }
  Module With(const Style& style) const;
  Module AsHead() const;
  Module AsNew() const;
  const Style& style() const { return style_; }
  bool training() const;

  // Names what follows after this module, in traces and messages. Its own layers do so anyway.
  void Enter() const;

  Tensor Parameter(std::string_view name, const Shape& shape, const Start& start) const;
  void Fixed(FixedTensor tensor) const;
  // In training, a further head whose loss counts `weight` times.
  void Auxiliary(const Tensor& logits, float weight) const;

  Tensor Conv2d(const Tensor& x, int64_t channels, const Window& window, int64_t groups,
                bool bias) const;
  Tensor Conv2d(const Tensor& x, const Conv& conv) const;
  Tensor Linear(const Tensor& x, int64_t features, bool bias = true) const;
  Tensor BatchNorm(const Tensor& x) const;
  Tensor LayerNorm(const Tensor& x, int first = -1) const;
  Tensor GroupNorm(const Tensor& x, int64_t groups, double epsilon) const;
  Tensor MaxPool2d(const Tensor& x, int64_t kernel, int64_t stride, int64_t padding = 0,
                   bool ceil_mode = false) const;
  // Self-attention over [samples, tokens, features].
  Tensor MultiheadAttention(const Tensor& x, int64_t heads, double dropout = 0) const;

 private:
  Tensor Declare(std::string_view name, const Shape& shape, const Start& start, const Shape& fans,
                 bool trained = true) const;

  Network* network_;
  std::string name_;
  Style style_;
};

}  // namespace lockstep::model
