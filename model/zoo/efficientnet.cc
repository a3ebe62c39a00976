// Tan and Le, 2019: EfficientNet; and 2021: EfficientNetV2.

#include <cmath>

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace efficientnet {
namespace {

struct Stage {
  int64_t expansion;
  int64_t kernel;
  int64_t stride;
  int64_t channels;
  int64_t repeats;
  // Then one full convolution does the work of the expansion and the depthwise one.
  bool fused = false;
};

struct Design {
  int64_t stem;
  std::vector<Stage> stages;
  int64_t last;
  double dropout;
  double epsilon = 1e-3;
  double momentum = 0.1;
};

Tensor Block(const Module& block, const Tensor& x, const Stage& stage, int64_t stride) {
  const int64_t expanded = stage.expansion * x[1];
  if (stage.fused && stage.expansion == 1)
    return ConvNorm(block / 0, x, {stage.channels, stage.kernel, stride}, kSilu);
  int part = 0;
  Tensor y = x;
  if (stage.fused) {
    y = ConvNorm(block / part++, x, {expanded, stage.kernel, stride}, kSilu);
  } else {
    if (stage.expansion > 1) y = ConvNorm(block / part++, x, {expanded}, kSilu);
    y = ConvNorm(block / part++, y, {expanded, stage.kernel, stride, expanded}, kSilu);
    y = SqueezeExcite(block / part++, y, x[1] / 4, kSilu);
  }
  return ConvNorm(block / part, y, {stage.channels}, kIdentity);
}

Tensor Build(const Design& design, const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With(
      {kKaimingFanOut, kZeros, {1, Init::Fan::kOut}, kZeros, design.epsilon, design.momentum});
  const Module features = root / "features";
  int64_t blocks = 0;
  for (const Stage& stage : design.stages) blocks += stage.repeats;
  Tensor x = ConvNorm(features / 0, images, {design.stem, 3, 2}, kSilu);
  int layer = 1;
  int64_t done = 0;
  for (const Stage& stage : design.stages) {
    for (int64_t i = 0; i < stage.repeats; ++i, ++done) {
      const int64_t stride = i == 0 ? stage.stride : 1;
      const Tensor y = Block(features / layer / i / "block", x, stage, stride);
      x = stride == 1 && y[1] == x[1] ? StochasticDepth(y, 0.2 * Fraction(done, blocks)) + x : y;
    }
    ++layer;
  }
  x = Flatten(GlobalAverage(ConvNorm(features / layer, x, {design.last}, kSilu)));
  return (root / "classifier" / 1).AsHead().Linear(Dropout(x, design.dropout), classes);
}

Entry Named(const std::string& size, const Design& design, int64_t side) {
  return {"efficientnet_" + size, "classifier.1", std::bind_front(Build, design), "", side};
}

Entry Scaled(int number, double width, double depth, int64_t side, double dropout) {
  std::vector<Stage> stages = {{1, 3, 1, 16, 1}, {6, 3, 2, 24, 2},  {6, 5, 2, 40, 2},
                               {6, 3, 2, 80, 3}, {6, 5, 1, 112, 3}, {6, 5, 2, 192, 4},
                               {6, 3, 1, 320, 1}};
  for (Stage& stage : stages) {
    stage.channels = RoundChannels(static_cast<double>(stage.channels) * width);
    stage.repeats = std::llround(std::ceil(static_cast<double>(stage.repeats) * depth));
  }
  const bool large = number >= 5;
  return Named(absl::StrCat("b", number),
               {RoundChannels(32 * width), stages, 4 * stages.back().channels, dropout,
                large ? 1e-3 : 1e-5, large ? 0.01 : 0.1},
               side);
}

}  // namespace
}  // namespace efficientnet

Family EfficientNet() {
  using efficientnet::Named;
  using efficientnet::Scaled;
  using efficientnet::Stage;
  const std::vector<Stage> small = {{1, 3, 1, 24, 2, true}, {4, 3, 2, 48, 4, true},
                                    {4, 3, 2, 64, 4, true}, {4, 3, 2, 128, 6},
                                    {6, 3, 1, 160, 9},      {6, 3, 2, 256, 15}};
  const std::vector<Stage> medium = {
      {1, 3, 1, 24, 3, true}, {4, 3, 2, 48, 5, true}, {4, 3, 2, 80, 5, true}, {4, 3, 2, 160, 7},
      {6, 3, 1, 176, 14},     {6, 3, 2, 304, 18},     {6, 3, 1, 512, 5}};
  const std::vector<Stage> large = {
      {1, 3, 1, 32, 4, true}, {4, 3, 2, 64, 7, true}, {4, 3, 2, 96, 7, true}, {4, 3, 2, 192, 10},
      {6, 3, 1, 224, 19},     {6, 3, 2, 384, 25},     {6, 3, 1, 640, 7}};
  return {
      Scaled(0, 1.0, 1.0, 224, 0.2),
      Scaled(1, 1.0, 1.1, 240, 0.2),
      Scaled(2, 1.1, 1.2, 288, 0.3),
      Scaled(3, 1.2, 1.4, 300, 0.3),
      Scaled(4, 1.4, 1.8, 380, 0.4),
      Scaled(5, 1.6, 2.2, 456, 0.4),
      Scaled(6, 1.8, 2.6, 528, 0.5),
      Scaled(7, 2.0, 3.1, 600, 0.5),
      Named("v2_s", {24, small, 1280, 0.2}, 384),
      Named("v2_m", {24, medium, 1280, 0.3}, 480),
      Named("v2_l", {32, large, 1280, 0.4}, 480),
  };
}

}  // namespace lockstep::model::zoo
