// Huang and others, 2017: Densely connected convolutional networks.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace densenet {
namespace {

struct Design {
  int64_t growth;
  std::array<int, 4> layers;
};

Tensor NormThenConv(const Module& module, std::string_view suffix, const Tensor& x,
                    const Conv& conv) {
  return (module / absl::StrCat("conv", suffix))
      .Conv2d(Relu((module / absl::StrCat("norm", suffix)).BatchNorm(x)), conv);
}

Tensor Build(const Design& design, const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With({.conv = kKaimingFanIn, .linear_bias = kZeros});
  const Module features = root / "features";
  Tensor x = (features / "conv0").Conv2d(images, {2 * design.growth, 7, 2});
  x = (features / "pool0").MaxPool2d(Relu((features / "norm0").BatchNorm(x)), 3, 2, 1);
  for (int block = 1; block <= 4; ++block) {
    for (int i = 1; i <= design.layers[block - 1]; ++i) {
      const Module layer = features / absl::StrCat("denseblock", block, ".denselayer", i);
      x = Concat({x, NormThenConv(layer, "2", NormThenConv(layer, "1", x, {4 * design.growth}),
                                  {design.growth, 3})},
                 1);
    }
    if (block == 4) break;
    x = AvgPool2d(NormThenConv(features / absl::StrCat("transition", block), "", x, {x[1] / 2}),
                  {{{2, 2}, {2, 2}}});
  }
  x = Flatten(GlobalAverage(Relu((features / "norm5").BatchNorm(x))));
  return (root / "classifier").AsHead().Linear(x, classes);
}

Entry Named(const std::string& name, const Design& design) {
  return {name, "classifier", std::bind_front(Build, design), "timm/" + name + ".tv_in1k"};
}

}  // namespace
}  // namespace densenet

Family DenseNet() {
  using densenet::Named;
  return {Named("densenet121", {32, {6, 12, 24, 16}}), Named("densenet161", {48, {6, 12, 36, 24}}),
          Named("densenet169", {32, {6, 12, 32, 32}}), Named("densenet201", {32, {6, 12, 48, 32}})};
}

}  // namespace lockstep::model::zoo
