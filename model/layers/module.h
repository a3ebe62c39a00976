#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/functional.h"
#include "model/state_tensor.h"

namespace lockstep::model {

// How a tensor is initialised: uniform or normal around `mean`. The bound of the first, or the
// standard deviation of the second, is sqrt(squared_gain / fan).
struct Init {
  enum class Fan : uint8_t { kOne, kIn, kOut, kBoth };

  static constexpr Init Filled(double value) { return {.mean = value}; }
  static constexpr Init Normal(double stddev) { return {stddev * stddev, Fan::kOne, true}; }

  double squared_gain = 0;
  Fan fan = Fan::kOne;
  bool normal = false;
  double mean = 0;
};

inline constexpr Init kZeros;
inline constexpr Init kTorchDefault = {1, Init::Fan::kIn};
inline constexpr Init kKaimingFanIn = {2, Init::Fan::kIn, true};
inline constexpr Init kKaimingFanOut = {2, Init::Fan::kOut, true};
inline constexpr Init kXavierUniform = {6, Init::Fan::kBoth};

// What the modules of an architecture have in common.
struct LayerOptions {
  Init conv = kTorchDefault;
  Init conv_bias = kTorchDefault;
  Init linear = kTorchDefault;
  Init linear_bias = kTorchDefault;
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
  Module With(const LayerOptions& options) const;
  Module AsHead() const;
  Module AsNew() const;
  const LayerOptions& options() const { return options_; }
  bool training() const;

  // Names what follows after this module, in traces and messages. Its own layers do so anyway.
  void Enter() const;

  Tensor Parameter(std::string_view name, const Shape& shape, const Init& init) const;
  // A constant that the state dict has, as with nn.Module.register_buffer.
  void RegisterBuffer(FixedTensor tensor) const;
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
  Tensor Declare(std::string_view name, const Shape& shape, const Init& init, const Shape& fans,
                 bool trained = true) const;

  Network* network_;
  std::string name_;
  LayerOptions options_;
};

}  // namespace lockstep::model
