// Liu and others, 2022: A ConvNet for the 2020s.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace convnext {
namespace {

struct Design {
  int64_t width;
  int third_depth;
  double stochastic_depth;
  // transformers' layer_norm_eps applies to the last norm alone.
  double last_epsilon = kPublishedEpsilon;
};

Tensor ChannelNorm(const Module& module, const Tensor& x) {
  return Permute(module.LayerNorm(Permute(x, {0, 2, 3, 1})), {0, 3, 1, 2});
}

Tensor Block(const Module& module, const Tensor& x, double drop_path) {
  const Module block = module / "block";
  const Tensor scale = module.Parameter("layer_scale", {x[1], 1, 1}, Init::Filled(1e-6));
  Tensor y = (block / 0).Conv2d(x, {.channels = x[1], .kernel = 7, .groups = x[1], .bias = true});
  y = FeedForward(block, (block / 2).LayerNorm(Permute(y, {0, 2, 3, 1})), 3, 5);
  module.Enter();
  return StochasticDepth(Permute(y, {0, 3, 1, 2}) * scale, drop_path) + x;
}

Tensor Build(const Design& design, const Module& top, const Tensor& images, int64_t classes) {
  LayerOptions options = kTransformer;
  options.layer_norm_epsilon = kPublishedEpsilon;
  const Module root = top.With(options);
  const Module features = root / "features";
  Tensor x = ChannelNorm(features / "0.1",
                         (features / "0.0").Conv2d(images, {design.width, 4, 4, 1, 0, true}));
  for (int stage = 0, done = 0; stage < 4; ++stage) {
    const Module down = features / (int64_t{2} * stage);
    if (stage > 0) x = (down / 1).Conv2d(ChannelNorm(down / 0, x), {2 * x[1], 2, 2, 1, 0, true});
    for (int i = 0; i < (stage == 2 ? design.third_depth : 3); ++i) {
      x = Block(features / (2 * stage + 1) / i, x,
                design.stochastic_depth * Fraction(done++, design.third_depth + 8));
    }
  }
  options.layer_norm_epsilon = design.last_epsilon;
  x = (root / "classifier.0").With(options).LayerNorm(Flatten(GlobalAverage(x)));
  return (root / "classifier.2").AsHead().Linear(x, classes);
}

Entry Named(const v1::ModelSpec& model, const std::string& size, Design design) {
  design.last_epsilon = EpsilonOf(model);
  if (model.has_drop_path_rate()) design.stochastic_depth = model.drop_path_rate();
  return {"convnext_" + size, "classifier.2", std::bind_front(Build, design)};
}

}  // namespace
}  // namespace convnext

Family ConvNext(const v1::ModelSpec& model) {
  using convnext::Named;
  return {Named(model, "tiny", {96, 9, 0.1}), Named(model, "small", {96, 27, 0.4}),
          Named(model, "base", {128, 27, 0.5}), Named(model, "large", {192, 27, 0.5})};
}

}  // namespace lockstep::model::zoo
