// Radosavovic and others, 2020: Designing network design spaces.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace regnet {
namespace {

// The sizes of the four stages, as the paper's rule gives them.
struct Design {
  std::array<int, 4> depths;
  std::array<int64_t, 4> widths;
  int64_t group_width;
};

Tensor Build(const Design& design, bool use_se, const Module& top, const Tensor& images,
             int64_t classes) {
  LayerOptions options = kConvolutional;
  options.conv_bias = kTorchDefault;
  const Module root = top.With(options);
  Tensor x = ConvNorm(root / "stem", images, {32, 3, 2}, kRelu);
  for (int stage = 0; stage < 4; ++stage) {
    const int64_t width = design.widths[stage];
    for (int i = 0; i < design.depths[stage]; ++i) {
      const Module block =
          root / absl::StrCat("trunk_output.block", stage + 1, ".block", stage + 1, "-", i);
      const Tensor shortcut = i == 0 ? ConvNorm(block / "proj", x, {width, 1, 2}, kIdentity) : x;
      Tensor y = ConvNorm(block / "f.a", x, {width}, kRelu);
      y = ConvNorm(block / "f.b", y, {width, 3, i == 0 ? 2 : 1, CeilDiv(width, design.group_width)},
                   kRelu);
      if (use_se) y = SqueezeExcite(block / "f.se", y, x[1] / 4, kRelu);
      x = Relu(ConvNorm(block / "f.c", y, {width}, kIdentity) + shortcut);
    }
  }
  return (root / "fc").AsHead().Linear(Flatten(GlobalAverage(x)), classes);
}

Entry Named(const std::string& size, const Design& design) {
  return {"regnet_" + size, "fc", std::bind_front(Build, design, size[0] == 'y')};
}

}  // namespace
}  // namespace regnet

Family RegNet() {
  using regnet::Named;
  return {
      Named("x_400mf", {{1, 2, 7, 12}, {32, 64, 160, 400}, 16}),
      Named("x_800mf", {{1, 3, 7, 5}, {64, 128, 288, 672}, 16}),
      Named("x_1_6gf", {{2, 4, 10, 2}, {72, 168, 408, 912}, 24}),
      Named("x_3_2gf", {{2, 6, 15, 2}, {96, 192, 432, 1008}, 48}),
      Named("x_8gf", {{2, 5, 15, 1}, {80, 240, 720, 1920}, 120}),
      Named("x_16gf", {{2, 6, 13, 1}, {256, 512, 896, 2048}, 128}),
      Named("x_32gf", {{2, 7, 13, 1}, {336, 672, 1344, 2520}, 168}),
      Named("y_400mf", {{1, 3, 6, 6}, {48, 104, 208, 440}, 8}),
      Named("y_800mf", {{1, 3, 8, 2}, {64, 144, 320, 784}, 16}),
      Named("y_1_6gf", {{2, 6, 17, 2}, {48, 120, 336, 888}, 24}),
      Named("y_3_2gf", {{2, 5, 13, 1}, {72, 216, 576, 1512}, 24}),
      Named("y_8gf", {{2, 4, 10, 1}, {224, 448, 896, 2016}, 56}),
      Named("y_16gf", {{2, 4, 11, 1}, {224, 448, 1232, 3024}, 112}),
      Named("y_32gf", {{2, 5, 12, 1}, {232, 696, 1392, 3712}, 232}),
      Named("y_128gf", {{2, 7, 17, 1}, {528, 1056, 2904, 7392}, 264}),
  };
}

}  // namespace lockstep::model::zoo
