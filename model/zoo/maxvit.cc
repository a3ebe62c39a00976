// Tu and others, 2022: MaxViT.

#include <cmath>

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace maxvit {
namespace {

constexpr int64_t kSide = 7;

Tensor MobileBlock(const Module& module, const Tensor& x, int64_t channels, int64_t stride,
                   double drop_path) {
  const Module layers = module / "layers";
  const Tensor shortcut = stride == 1 ? x
                                      : (module / "proj.1")
                                            .Conv2d(AvgPool2d(x, {{{3, 3}, {2, 2}, {1, 1}}}),
                                                    {.channels = channels, .bias = true});
  Tensor y = ConvNorm(layers / "conv_a", (layers / "pre_norm").BatchNorm(x), {4 * channels}, kGelu);
  y = ConvNorm(layers / "conv_b", y, {y[1], 3, stride, y[1]}, kGelu);
  y = SqueezeExcite(layers / "squeeze_excitation", y, channels / 4, kSilu);
  return StochasticDepth((layers / "conv_c").Conv2d(y, {.channels = channels, .bias = true}),
                         drop_path) +
         shortcut;
}

// Over [samples, groups, pixels, channels].
Tensor RelativeAttention(const Module& module, const Tensor& x) {
  const int64_t heads = x[3] / 32;
  module.RegisterBuffer(
      {"relative_position_index", {kSide * kSide, kSide * kSide}, RelativePositions(kSide)});
  const Tensor table =
      module.Parameter("relative_position_bias_table", {(2 * kSide - 1) * (2 * kSide - 1), heads},
                       Init::Normal(0.02));
  const Tensor qkv = (module / "to_qkv").Linear(Reshape(x, {-1, x[2], x[3]}), 3 * x[3]);
  const Tensor y = SelfAttention(qkv, heads, 1 / std::sqrt(static_cast<double>(x[3])),
                                 RelativeBias(table, kSide));
  return Reshape((module / "merge").Linear(y, x[3]), x.shape);
}

// A group is a window of neighbours, or with `grid` pixels from all over the image.
Tensor PartitionBlock(const Module& module, const Tensor& x, bool grid, double drop_path) {
  const Extent groups = {x[2] / kSide, x[3] / kSide};
  const Shape cut = grid ? Shape{x[0], x[1], kSide, groups.height, kSide, groups.width}
                         : Shape{x[0], x[1], groups.height, kSide, groups.width, kSide};
  const Tensor parts =
      Permute(Reshape(x, cut), grid ? Axes{0, 3, 5, 2, 4, 1} : Axes{0, 2, 4, 3, 5, 1});
  Tensor y = Reshape(parts, {x[0], groups.area(), kSide * kSide, x[1]});
  y = y + StochasticDepth(
              RelativeAttention(module / "attn_layer.1", (module / "attn_layer.0").LayerNorm(y)),
              drop_path);
  y = y + StochasticDepth(
              FeedForward(module / "mlp_layer", (module / "mlp_layer.0").LayerNorm(y), 1, 3),
              drop_path);
  return Reshape(
      Permute(Reshape(y, parts.shape), grid ? Axes{0, 5, 3, 1, 4, 2} : Axes{0, 5, 1, 3, 2, 4}),
      x.shape);
}

Tensor Build(const Module& top, const Tensor& images, int64_t classes) {
  Require(images[2] % 224 == 0 && images[3] % 224 == 0,
          "needs images whose sides are multiples of 224, but they are ", images[2], "x",
          images[3]);
  LayerOptions options = kTransformer;
  options.batch_norm_epsilon = 1e-3;
  options.momentum = 0.01;
  const Module root = top.With(options);
  Tensor x = (root / "stem.1.0")
                 .Conv2d(ConvNorm(root / "stem.0", images, {64, 3, 2}, kGelu),
                         {.channels = 64, .kernel = 3, .bias = true});
  for (int stage = 0, done = 0; stage < 4; ++stage) {
    for (int i = 0; i < (stage == 2 ? 5 : 2); ++i) {
      const Module layer = root / "blocks" / stage / "layers" / i / "layers";
      const double drop_path = 0.2 * Fraction(done++, 10);
      x = MobileBlock(layer / "MBconv", x, 64 << stage, i == 0 ? 2 : 1, drop_path);
      x = PartitionBlock(layer / "window_attention", x, /*grid=*/false, drop_path);
      x = PartitionBlock(layer / "grid_attention", x, /*grid=*/true, drop_path);
    }
  }
  const Module classifier = root / "classifier";
  x = Apply(kTanh,
            (classifier / 3).Linear((classifier / 2).LayerNorm(Flatten(GlobalAverage(x))), x[1]));
  return (classifier / 5).AsHead().Linear(x, classes, /*bias=*/false);
}

}  // namespace
}  // namespace maxvit

Family MaxVit() { return {{"maxvit_t", "classifier.5", maxvit::Build}}; }

}  // namespace lockstep::model::zoo
