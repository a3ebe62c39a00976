#pragma once

#include <array>
#include <functional>
#include <vector>

#include "model/zoo/zoo.h"

// The families, and what several of them share.
namespace lockstep::model::zoo {

using Family = std::vector<Entry>;

Family AlexNet();
Family DenseNet();
Family EfficientNet();
Family GoogLeNet();
Family Inception();
Family MaxVit();
Family MnasNet();
Family MobileNet();
Family RegNet();
Family ResNet();
Family ShuffleNet();
Family SqueezeNet();
Family Vgg();

// These follow the job's model.layer_norm_eps or model.drop_path_rate.
Family ConvNext(const v1::ModelSpec& model);
Family Swin(const v1::ModelSpec& model);
Family VisionTransformer(const v1::ModelSpec& model);

Entry Mlp(const v1::ModelSpec& model);
Entry UNet(const v1::ModelSpec& model);

// Kaiming initialisation for convolutions, small weights for linear layers, and biases of zero.
inline constexpr LayerOptions kConvolutional = {kKaimingFanOut, kZeros, Init::Normal(0.01), kZeros};
inline constexpr LayerOptions kTransformer = {Init::Normal(0.02), kZeros, Init::Normal(0.02),
                                              kZeros};

inline double EpsilonOf(const v1::ModelSpec& model) {
  return model.has_layer_norm_eps() ? model.layer_norm_eps() : kPublishedEpsilon;
}

// The nearest multiple of `unit` that loses at most a tenth.
int64_t RoundChannels(double channels, int64_t unit = 8);

// A convolution and a BatchNorm, as children `first` and the next.
Tensor ConvNorm(const Module& module, const Tensor& x, const Conv& conv, Function activation,
                int first = 0);

// The same in the Inception networks, whose children have names.
Tensor BasicConv(const Module& module, const Tensor& x, int64_t channels,
                 const Window& window = {});

Tensor SqueezeExcite(const Module& module, const Tensor& x, int64_t channels, Function activation,
                     Function gate = kSigmoid);

// Two linear layers, children `first` and `second`, with a GELU between.
Tensor FeedForward(const Module& module, const Tensor& x, int first, int second);

// For each pair of a square window's pixels, the number of the offset between them.
std::vector<int64_t> RelativePositions(int64_t side);

// From a table with a row for each offset, to [1, heads, pixels, pixels].
Tensor RelativeBias(const Tensor& table, int64_t side);

inline double Fraction(int64_t index, int64_t count) {
  return static_cast<double>(index) / static_cast<double>(count);
}

}  // namespace lockstep::model::zoo
