// He and others, 2016: Deep residual learning; with ResNeXt (Xie and others, 2017) and wide
// variants.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace resnet {
namespace {

struct Design {
  std::array<int, 4> blocks;
  bool bottleneck = true;
  int64_t groups = 1;
  int64_t width_per_group = 64;
};

Tensor Block(const Design& design, const Module& block, const Tensor& x, int64_t planes,
             int64_t stride) {
  const int64_t width = planes * design.width_per_group / 64 * design.groups;
  const std::vector<Conv> convs =
      design.bottleneck
          ? std::vector<Conv>{{width}, {width, 3, stride, design.groups}, {4 * planes}}
          : std::vector<Conv>{{planes, 3, stride}, {planes, 3}};
  Tensor y = x;
  for (size_t i = 0; i < convs.size(); ++i) {
    y = (block / absl::StrCat("conv", i + 1)).Conv2d(i > 0 ? Relu(y) : y, convs[i]);
    y = (block / absl::StrCat("bn", i + 1)).BatchNorm(y);
  }
  const Tensor shortcut = stride != 1 || x[1] != y[1]
                              ? ConvNorm(block / "downsample", x, {y[1], 1, stride}, kIdentity)
                              : x;
  block.Enter();
  return Relu(y + shortcut);
}

std::vector<Tensor> Features(const Design& design, const Module& top, const Tensor& images) {
  const Module root = top.With({kKaimingFanOut});
  std::vector features = {
      Relu((root / "bn1").BatchNorm((root / "conv1").Conv2d(images, {64, 7, 2})))};
  Tensor x = (root / "maxpool").MaxPool2d(features[0], 3, 2, 1);
  for (int stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < design.blocks[stage]; ++i) {
      x = Block(design, root / absl::StrCat("layer", stage + 1) / i, x, 64 << stage,
                stage > 0 && i == 0 ? 2 : 1);
    }
    features.push_back(x);
  }
  return features;
}

Tensor Build(const Design& design, const Module& root, const Tensor& images, int64_t classes) {
  const Tensor x = Features(design, root, images).back();
  (root / "avgpool").Enter();
  return (root / "fc").AsHead().Linear(Flatten(GlobalAverage(x)), classes);
}

Entry Named(const std::string& name, std::string_view recipe, const Design& design) {
  return {.name = name,
          .head = "fc",
          .build = std::bind_front(Build, design),
          .repository = absl::StrCat("timm/", name, ".", recipe, "_in1k"),
          .features = std::bind_front(Features, design)};
}

}  // namespace
}  // namespace resnet

Family ResNet() {
  using resnet::Named;
  return {
      Named("resnet18", "a1", {{2, 2, 2, 2}, false}),
      Named("resnet34", "a1", {{3, 4, 6, 3}, false}),
      Named("resnet50", "a1", {{3, 4, 6, 3}}),
      Named("resnet101", "a1", {{3, 4, 23, 3}}),
      Named("resnet152", "a1", {{3, 8, 36, 3}}),
      Named("resnext50_32x4d", "a1", {{3, 4, 6, 3}, true, 32, 4}),
      Named("resnext101_32x8d", "tv2", {{3, 4, 23, 3}, true, 32, 8}),
      Named("resnext101_64x4d", "tv", {{3, 4, 23, 3}, true, 64, 4}),
      Named("wide_resnet50_2", "tv2", {{3, 4, 6, 3}, true, 1, 128}),
      Named("wide_resnet101_2", "tv2", {{3, 4, 23, 3}, true, 1, 128}),
  };
}

}  // namespace lockstep::model::zoo
