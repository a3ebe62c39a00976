// Sandler and others, 2018: MobileNetV2. Howard and others, 2019: Searching for MobileNetV3.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace mobilenet {
namespace {

struct Stage {
  int64_t expansion;
  int64_t channels;
  int repeats;
  int64_t stride;
};

Tensor BuildV2(const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With(kConvolutional);
  const Module features = root / "features";
  Tensor x = ConvNorm(features / 0, images, {32, 3, 2}, kRelu6);
  int layer = 1;
  for (const auto [expansion, channels, repeats, stride] : std::vector<Stage>{{1, 16, 1, 1},
                                                                              {6, 24, 2, 2},
                                                                              {6, 32, 3, 2},
                                                                              {6, 64, 4, 2},
                                                                              {6, 96, 3, 1},
                                                                              {6, 160, 3, 2},
                                                                              {6, 320, 1, 1}}) {
    for (int i = 0; i < repeats; ++i) {
      const Module block = features / layer++ / "conv";
      int part = 0;
      Tensor y = expansion > 1 ? ConvNorm(block / part++, x, {expansion * x[1]}, kRelu6) : x;
      y = ConvNorm(block / part++, y, {y[1], 3, i == 0 ? stride : 1, y[1]}, kRelu6);
      y = ConvNorm(block, y, {channels}, kIdentity, part);
      x = i > 0 ? y + x : y;
    }
  }
  x = Flatten(GlobalAverage(ConvNorm(features / layer, x, {1280}, kRelu6)));
  return (root / "classifier" / 1).AsHead().Linear(Dropout(x, 0.2), classes);
}

struct Bottleneck {
  int64_t kernel;
  int64_t expanded;
  int64_t channels;
  bool use_se;
  Function activation;
  int64_t stride;
};

Tensor BuildV3(const std::vector<Bottleneck>& rows, int64_t hidden, const Module& top,
               const Tensor& images, int64_t classes) {
  LayerOptions options = kConvolutional;
  options.batch_norm_epsilon = 1e-3;
  options.momentum = 0.01;
  const Module root = top.With(options);
  const Module features = root / "features";
  Tensor x = ConvNorm(features / 0, images, {16, 3, 2}, kHardSwish);
  int layer = 1;
  for (const auto& [kernel, expanded, channels, use_se, activation, stride] : rows) {
    const Module block = features / layer++ / "block";
    int part = 0;
    Tensor y = expanded != x[1] ? ConvNorm(block / part++, x, {expanded}, activation) : x;
    y = ConvNorm(block / part++, y, {expanded, kernel, stride, expanded}, activation);
    if (use_se)
      y = SqueezeExcite(block / part++, y, RoundChannels(static_cast<double>(expanded) / 4), kRelu,
                        kHardSigmoid);
    y = ConvNorm(block / part, y, {channels}, kIdentity);
    x = stride == 1 && channels == x[1] ? y + x : y;
  }
  x = Flatten(GlobalAverage(ConvNorm(features / layer, x, {6 * x[1]}, kHardSwish)));
  x = Dropout(Apply(kHardSwish, (root / "classifier" / 0).Linear(x, hidden)), 0.2);
  return (root / "classifier" / 3).AsHead().Linear(x, classes);
}

}  // namespace
}  // namespace mobilenet

Family MobileNet() {
  const std::vector<mobilenet::Bottleneck> large = {
      {3, 16, 16, false, kRelu, 1},       {3, 64, 24, false, kRelu, 2},
      {3, 72, 24, false, kRelu, 1},       {5, 72, 40, true, kRelu, 2},
      {5, 120, 40, true, kRelu, 1},       {5, 120, 40, true, kRelu, 1},
      {3, 240, 80, false, kHardSwish, 2}, {3, 200, 80, false, kHardSwish, 1},
      {3, 184, 80, false, kHardSwish, 1}, {3, 184, 80, false, kHardSwish, 1},
      {3, 480, 112, true, kHardSwish, 1}, {3, 672, 112, true, kHardSwish, 1},
      {5, 672, 160, true, kHardSwish, 2}, {5, 960, 160, true, kHardSwish, 1},
      {5, 960, 160, true, kHardSwish, 1},
  };
  const std::vector<mobilenet::Bottleneck> small = {
      {3, 16, 16, true, kRelu, 2},       {3, 72, 24, false, kRelu, 2},
      {3, 88, 24, false, kRelu, 1},      {5, 96, 40, true, kHardSwish, 2},
      {5, 240, 40, true, kHardSwish, 1}, {5, 240, 40, true, kHardSwish, 1},
      {5, 120, 48, true, kHardSwish, 1}, {5, 144, 48, true, kHardSwish, 1},
      {5, 288, 96, true, kHardSwish, 2}, {5, 576, 96, true, kHardSwish, 1},
      {5, 576, 96, true, kHardSwish, 1},
  };
  return {{"mobilenet_v2", "classifier.1", mobilenet::BuildV2},
          {"mobilenet_v3_large", "classifier.3", std::bind_front(mobilenet::BuildV3, large, 1280)},
          {"mobilenet_v3_small", "classifier.3", std::bind_front(mobilenet::BuildV3, small, 1024)}};
}

}  // namespace lockstep::model::zoo
