// Szegedy and others, 2015: Going deeper with convolutions.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace googlenet {
namespace {

constexpr Window k3x3 = {{3, 3}, {1, 1}, {1, 1}};

// The columns of the paper's table. Its 5x5 convolutions are 3x3 in torchvision.
struct Block {
  int64_t one;
  int64_t reduce_three;
  int64_t three;
  int64_t reduce_five;
  int64_t five;
  int64_t pool;
};

Tensor Mixed(const Module& module, const Tensor& x, const Block& block) {
  const auto two = [&](const Module& branch, int64_t first, int64_t second) {
    return BasicConv(branch / 1, BasicConv(branch / 0, x, first), second, k3x3);
  };
  return Concat({BasicConv(module / "branch1", x, block.one),
                 two(module / "branch2", block.reduce_three, block.three),
                 two(module / "branch3", block.reduce_five, block.five),
                 BasicConv(module / "branch4" / 1, (module / "branch4" / 0).MaxPool2d(x, 3, 1, 1),
                           block.pool)},
                1);
}

void AddAuxiliary(const Module& module, const Tensor& x, int64_t classes) {
  if (!module.training()) return;
  const Tensor y = Flatten(BasicConv(module / "conv", AdaptiveAvgPool2d(x, {4, 4}), 128));
  module.Auxiliary((module / "fc2")
                       .AsHead()
                       .Linear(Dropout(Relu((module / "fc1").Linear(y, 1024)), 0.7), classes),
                   0.3F);
}

Tensor Build(const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With(
      {.conv = Init::Normal(0.01), .linear = Init::Normal(0.01), .batch_norm_epsilon = 1e-3});
  const auto pool = [&](const char* name, const Tensor& x, int64_t kernel) {
    return (root / name).MaxPool2d(x, kernel, 2, 0, /*ceil_mode=*/true);
  };
  Tensor x = pool("maxpool1", BasicConv(root / "conv1", images, 64, {{7, 7}, {2, 2}, {3, 3}}), 3);
  x = pool("maxpool2", BasicConv(root / "conv3", BasicConv(root / "conv2", x, 64), 192, k3x3), 3);
  x = Mixed(root / "inception3a", x, {64, 96, 128, 16, 32, 32});
  x = Mixed(root / "inception3b", x, {128, 128, 192, 32, 96, 64});
  x = pool("maxpool3", x, 3);
  x = Mixed(root / "inception4a", x, {192, 96, 208, 16, 48, 64});
  AddAuxiliary(root / "aux1", x, classes);
  x = Mixed(root / "inception4b", x, {160, 112, 224, 24, 64, 64});
  x = Mixed(root / "inception4c", x, {128, 128, 256, 24, 64, 64});
  x = Mixed(root / "inception4d", x, {112, 144, 288, 32, 64, 64});
  AddAuxiliary(root / "aux2", x, classes);
  x = Mixed(root / "inception4e", x, {256, 160, 320, 32, 128, 128});
  x = pool("maxpool4", x, 2);
  x = Mixed(root / "inception5a", x, {256, 160, 320, 32, 128, 128});
  x = Mixed(root / "inception5b", x, {384, 192, 384, 48, 128, 128});
  return (root / "fc").AsHead().Linear(Dropout(Flatten(GlobalAverage(x)), 0.2), classes);
}

}  // namespace
}  // namespace googlenet

Family GoogLeNet() {
  return {{"googlenet", "fc", googlenet::Build, "", 224, /*wants_unit_range=*/true}};
}

}  // namespace lockstep::model::zoo
