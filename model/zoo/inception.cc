// Szegedy and others, 2016: Rethinking the Inception architecture for computer vision.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace inception {
namespace {

constexpr Window Same(int64_t height, int64_t width) {
  return {{height, width}, {1, 1}, {height / 2, width / 2}};
}
constexpr Window kValid = {{3, 3}};
constexpr Window kHalving = {{3, 3}, {2, 2}};
constexpr Window kWide = Same(1, 7);
constexpr Window kTall = Same(7, 1);

LayerOptions NormalInit(double stddev) {
  return {.conv = Init::Normal(stddev), .linear = Init::Normal(stddev), .batch_norm_epsilon = 1e-3};
}

// Convolutions named `name`_1, `name`_2 and so on.
Tensor Chain(const Module& module, std::string_view name, Tensor x,
             const std::vector<std::pair<int64_t, Window>>& convs) {
  int number = 0;
  for (const auto& [channels, window] : convs)
    x = BasicConv(module / absl::StrCat(name, "_", ++number), x, channels, window);
  return x;
}

Tensor Pooled(const Module& module, const Tensor& x, int64_t channels) {
  return BasicConv(module / "branch_pool", AvgPool2d(x, {Same(3, 3)}), channels);
}

Tensor BlockA(const Module& module, const Tensor& x, int64_t pooled) {
  return Concat({BasicConv(module / "branch1x1", x, 64),
                 Chain(module, "branch5x5", x, {{48, {}}, {64, Same(5, 5)}}),
                 Chain(module, "branch3x3dbl", x, {{64, {}}, {96, Same(3, 3)}, {96, Same(3, 3)}}),
                 Pooled(module, x, pooled)},
                1);
}

Tensor BlockB(const Module& module, const Tensor& x) {
  return Concat({BasicConv(module / "branch3x3", x, 384, kHalving),
                 Chain(module, "branch3x3dbl", x, {{64, {}}, {96, Same(3, 3)}, {96, kHalving}}),
                 module.MaxPool2d(x, 3, 2)},
                1);
}

Tensor BlockC(const Module& module, const Tensor& x, int64_t c) {
  return Concat({BasicConv(module / "branch1x1", x, 192),
                 Chain(module, "branch7x7", x, {{c, {}}, {c, kWide}, {192, kTall}}),
                 Chain(module, "branch7x7dbl", x,
                       {{c, {}}, {c, kTall}, {c, kWide}, {c, kTall}, {192, kWide}}),
                 Pooled(module, x, 192)},
                1);
}

Tensor BlockD(const Module& module, const Tensor& x) {
  return Concat(
      {Chain(module, "branch3x3", x, {{192, {}}, {320, kHalving}}),
       Chain(module, "branch7x7x3", x, {{192, {}}, {192, kWide}, {192, kTall}, {192, kHalving}}),
       module.MaxPool2d(x, 3, 2)},
      1);
}

Tensor BlockE(const Module& module, const Tensor& x) {
  const Tensor single = Chain(module, "branch3x3", x, {{384, {}}});
  const Tensor twice = Chain(module, "branch3x3dbl", x, {{448, {}}, {384, Same(3, 3)}});
  return Concat(
      {BasicConv(module / "branch1x1", x, 320),
       BasicConv(module / "branch3x3_2a", single, 384, Same(1, 3)),
       BasicConv(module / "branch3x3_2b", single, 384, Same(3, 1)),
       BasicConv(module / "branch3x3dbl_3a", twice, 384, Same(1, 3)),
       BasicConv(module / "branch3x3dbl_3b", twice, 384, Same(3, 1)), Pooled(module, x, 192)},
      1);
}

void AddAuxiliary(const Module& module, const Tensor& x, int64_t classes) {
  if (!module.training()) return;
  Require(x[2] >= 17 && x[3] >= 17,
          "inception_v3's auxiliary head needs images of at least 299x299");
  // torchvision means this one to have a standard deviation of 0.01, but its wrapper hides that
  // from the convolution.
  const Tensor y =
      BasicConv(module / "conv1",
                BasicConv(module / "conv0", AvgPool2d(x, {{{5, 5}, {3, 3}}}), 128), 768, {{5, 5}});
  module.Auxiliary(
      (module / "fc").With(NormalInit(0.001)).AsHead().Linear(Flatten(GlobalAverage(y)), classes),
      0.4F);
}

Tensor Build(const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With(NormalInit(0.1));
  Tensor x = BasicConv(root / "Conv2d_1a_3x3", images, 32, kHalving);
  x = BasicConv(root / "Conv2d_2a_3x3", x, 32, kValid);
  x = (root / "maxpool1").MaxPool2d(BasicConv(root / "Conv2d_2b_3x3", x, 64, Same(3, 3)), 3, 2);
  x = BasicConv(root / "Conv2d_3b_1x1", x, 80);
  x = (root / "maxpool2").MaxPool2d(BasicConv(root / "Conv2d_4a_3x3", x, 192, kValid), 3, 2);
  x = BlockA(root / "Mixed_5b", x, 32);
  x = BlockA(root / "Mixed_5c", x, 64);
  x = BlockA(root / "Mixed_5d", x, 64);
  x = BlockB(root / "Mixed_6a", x);
  x = BlockC(root / "Mixed_6b", x, 128);
  x = BlockC(root / "Mixed_6c", x, 160);
  x = BlockC(root / "Mixed_6d", x, 160);
  x = BlockC(root / "Mixed_6e", x, 192);
  AddAuxiliary(root / "AuxLogits", x, classes);
  x = BlockD(root / "Mixed_7a", x);
  x = BlockE(root / "Mixed_7b", x);
  x = BlockE(root / "Mixed_7c", x);
  return (root / "fc").AsHead().Linear(Dropout(Flatten(GlobalAverage(x)), 0.5), classes);
}

}  // namespace
}  // namespace inception

Family Inception() {
  return {{"inception_v3", "fc", inception::Build, "", 299, /*wants_unit_range=*/true}};
}

}  // namespace lockstep::model::zoo
