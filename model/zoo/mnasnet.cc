// Tan and others, 2019: MnasNet. This is its variant B1.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace mnasnet {
namespace {

struct Stack {
  double channels;
  int64_t kernel;
  int64_t stride;
  int64_t expansion;
  int repeats;
};

Tensor Build(double width, const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With({.conv = kKaimingFanOut,
                                .linear = {3, Init::Fan::kOut},
                                .linear_bias = kZeros,
                                .momentum = 1 - 0.9997});
  const Module layers = root / "layers";
  Tensor x = ConvNorm(layers, images, {RoundChannels(32 * width), 3, 2}, kRelu);
  x = ConvNorm(layers, x, {x[1], 3, 1, x[1]}, kRelu, 3);
  x = ConvNorm(layers, x, {RoundChannels(16 * width)}, kIdentity, 6);
  int layer = 8;
  for (const auto [channels, kernel, stride, expansion, repeats] :
       std::vector<Stack>{{24, 3, 2, 3, 3},
                          {40, 5, 2, 3, 3},
                          {80, 5, 2, 6, 3},
                          {96, 3, 1, 6, 2},
                          {192, 5, 2, 6, 4},
                          {320, 3, 1, 6, 1}}) {
    for (int i = 0; i < repeats; ++i) {
      const Module block = layers / layer / i / "layers";
      Tensor y = ConvNorm(block, x, {expansion * x[1]}, kRelu);
      y = ConvNorm(block, y, {y[1], kernel, i == 0 ? stride : 1, y[1]}, kRelu, 3);
      y = ConvNorm(block, y, {RoundChannels(channels * width)}, kIdentity, 6);
      x = i > 0 ? y + x : y;
    }
    ++layer;
  }
  x = Flatten(GlobalAverage(ConvNorm(layers, x, {1280}, kRelu, layer)));
  return (root / "classifier" / 1).AsHead().Linear(Dropout(x, 0.2), classes);
}

Entry Named(const std::string& name, double width) {
  return {name, "classifier.1", std::bind_front(Build, width)};
}

}  // namespace
}  // namespace mnasnet

Family MnasNet() {
  using mnasnet::Named;
  return {Named("mnasnet0_5", 0.5), Named("mnasnet0_75", 0.75), Named("mnasnet1_0", 1),
          Named("mnasnet1_3", 1.3)};
}

}  // namespace lockstep::model::zoo
