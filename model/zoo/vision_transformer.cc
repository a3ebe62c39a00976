// Dosovitskiy and others, 2021: An image is worth 16x16 words.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace vision_transformer {
namespace {

struct Design {
  int64_t patch;
  int layers;
  int64_t heads;
  int64_t width;
};

Tensor Build(const Design& design, double epsilon, const Module& top, const Tensor& images,
             int64_t classes) {
  const auto [patch, layers, heads, width] = design;
  Require(images[2] % patch == 0 && images[3] % patch == 0,
          "needs images whose sides are multiples of ", patch, ", but they are ", images[2], "x",
          images[3]);
  const Module root = top.With({.conv = {1, Init::Fan::kIn, true},
                                .conv_bias = kZeros,
                                .linear = kXavierUniform,
                                .linear_bias = Init::Normal(1e-6),
                                .layer_norm_epsilon = epsilon});
  const Module encoder = root / "encoder";
  const Tensor token =
      Expand(root.Parameter("class_token", {1, 1, width}, kZeros), {images[0], 1, width});
  Tensor x = Concat(
      {token, Transpose(Flatten(
                  (root / "conv_proj").Conv2d(images, {width, patch, patch, 1, 0, true}), 2))},
      1);
  x = x + encoder.Parameter("pos_embedding", {1, x[1], width}, Init::Normal(0.02));
  for (int i = 0; i < layers; ++i) {
    const Module layer = encoder / absl::StrCat("layers.encoder_layer_", i);
    Tensor attended =
        (layer / "self_attention").MultiheadAttention((layer / "ln_1").LayerNorm(x), heads) + x;
    // Only the class token goes on from the last layer.
    if (i + 1 == layers) attended = Slice(attended, 1, 0, 1);
    x = FeedForward(layer / "mlp", (layer / "ln_2").LayerNorm(attended), 0, 3) + attended;
  }
  return (root / "heads.head")
      .With({.linear = kZeros, .linear_bias = kZeros})
      .AsHead()
      .Linear(Flatten((encoder / "ln").LayerNorm(x)), classes);
}

Entry Named(const v1::ModelSpec& model, const std::string& size, const Design& design) {
  return {"vit_" + size, "heads.head", std::bind_front(Build, design, EpsilonOf(model))};
}

}  // namespace
}  // namespace vision_transformer

Family VisionTransformer(const v1::ModelSpec& model) {
  using vision_transformer::Named;
  return {Named(model, "b_16", {16, 12, 12, 768}), Named(model, "b_32", {32, 12, 12, 768}),
          Named(model, "l_16", {16, 24, 16, 1024}), Named(model, "l_32", {32, 24, 16, 1024}),
          Named(model, "h_14", {14, 32, 16, 1280})};
}

}  // namespace lockstep::model::zoo
