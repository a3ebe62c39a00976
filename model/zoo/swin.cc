// Liu and others, 2021: Swin Transformer; and 2022: Swin Transformer V2. Images are channels-last.

#include <cmath>
#include <numbers>

#include "base/portable_math.h"
#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace swin {
namespace {

constexpr int64_t kHeadWidth = 32;

struct Design {
  int64_t width;
  int third_depth;
  double stochastic_depth;
  bool v2;

  int64_t window() const { return v2 ? 8 : 7; }
};

// [windows, 1, pixels, pixels]. It masks attention between pixels that are neighbours only because
// of the cyclic shift.
Tensor RollMask(const Tensor& like, Extent image, Extent shift, int64_t side) {
  const int64_t across = image.width / side;
  const int64_t pixels = side * side;
  const auto region = [&](int64_t window, int64_t pixel) {
    return std::pair(window / across * side + pixel / side >= image.height - shift.height,
                     window % across * side + pixel % side >= image.width - shift.width);
  };
  std::vector<float> mask(image.area() * pixels);
  for (int64_t i = 0; i < std::ssize(mask); ++i) {
    const int64_t window = i / pixels / pixels;
    if (region(window, i / pixels % pixels) != region(window, i % pixels)) mask[i] = -100;
  }
  return Constant(like, {image.area() / pixels, 1, pixels, pixels}, std::move(mask));
}

// V2 learns the bias as a function of the offsets, on a logarithmic scale.
Tensor ContinuousBias(const Module& module, const Tensor& like, int64_t heads, int64_t side) {
  const int64_t span = 2 * side - 1;
  std::vector<float> offsets;
  for (int64_t i = 0; i < span * span; ++i) {
    for (const int64_t steps : {i / span - side + 1, i % span - side + 1}) {
      const double offset = 8 * Fraction(steps, side - 1);
      offsets.push_back(static_cast<float>(
          std::copysign(portable::Log(std::abs(offset) + 1), offset) / portable::Log(8)));
    }
  }
  module.RegisterBuffer(
      {.name = "relative_coords_table", .shape = {1, span, span, 2}, .floats = offsets});
  const Tensor hidden =
      Relu((module / "cpb_mlp.0").Linear(Constant(like, {span * span, 2}, offsets), 512));
  return RelativeBias(
      Apply(kSigmoid, (module / "cpb_mlp.2").Linear(hidden, heads, /*bias=*/false)) * 16, side);
}

// V2 compares by the cosine, times a learned factor, and its keys have no bias.
Tensor CosineProjection(const Module& module, const Tensor& windows, int64_t heads) {
  const int64_t width = windows[2];
  const Tensor logarithm =
      module.Parameter("logit_scale", {heads, 1, 1}, Init::Filled(std::numbers::ln10));
  const Tensor factor =
      Apply({Function::Kind::kExp},
            Apply({Function::Kind::kClip, -INFINITY, 2 * std::numbers::ln10_v<float>}, logarithm));
  const Tensor weight =
      (module / "qkv").Parameter("weight", {3 * width, width}, module.options().linear);
  const Tensor bias = (module / "qkv").Parameter("bias", {3 * width}, kZeros);
  const Tensor kept =
      Reshape(Reshape(bias, {3, width}) * Constant(bias, {3, 1}, {1, 0, 1}), {3 * width});
  const Tensor qkv =
      Reshape(Linear(windows, weight, kept), {windows[0], windows[1], 3, heads, kHeadWidth});
  const auto unit = [&](int64_t part) {
    const Tensor vectors = Slice(qkv, 2, part, 1);
    const Tensor squares =
        Reduce(Reduction::kSum, Apply({Function::Kind::kPower, 2}, vectors), {4});
    return vectors / Apply({Function::Kind::kPower, 0.5F},
                           Apply({Function::Kind::kClip, 1e-24F, INFINITY}, squares));
  };
  return Flatten(Concat({unit(0) * Reshape(factor, {heads, 1}), unit(1), Slice(qkv, 2, 2, 1)}, 2),
                 2);
}

Tensor WindowAttention(const Design& design, const Module& module, const Tensor& x, bool shifted) {
  const int64_t side = design.window();
  const int64_t width = x[3];
  const int64_t heads = width / kHeadWidth;
  const Extent image = {RoundUp(x[1], side), RoundUp(x[2], side)};
  const Extent grid = {image.height / side, image.width / side};
  const Extent shift = {shifted && grid.height > 1 ? side / 2 : 0,
                        shifted && grid.width > 1 ? side / 2 : 0};
  module.RegisterBuffer(
      {"relative_position_index", {side * side * side * side}, RelativePositions(side)});
  Tensor bias = design.v2 ? ContinuousBias(module, x, heads, side)
                          : RelativeBias(module.Parameter("relative_position_bias_table",
                                                          {(2 * side - 1) * (2 * side - 1), heads},
                                                          Init::Normal(0.02)),
                                         side);
  if (shift != Extent{0, 0}) bias = bias + RollMask(x, image, shift, side);

  Tensor y = Roll(
      Roll(Pad(x, Shape(4), {0, image.height - x[1], image.width - x[2], 0}), 1, -shift.height), 2,
      -shift.width);
  y = Reshape(Transpose(Reshape(y, {x[0], grid.height, side, grid.width, side, width}), 2, 3),
              {-1, side * side, width});
  y = design.v2 ? SelfAttention(CosineProjection(module, y, heads), heads, 1, bias)
                : SelfAttention((module / "qkv").Linear(y, 3 * width), heads,
                                1 / std::sqrt(kHeadWidth), bias);
  y = Reshape((module / "proj").Linear(y, width),
              {x[0], grid.height, grid.width, side, side, width});
  y = Roll(
      Roll(Reshape(Transpose(y, 2, 3), {x[0], image.height, image.width, width}), 1, shift.height),
      2, shift.width);
  return Slice(Slice(y, 1, 0, x[1]), 2, 0, x[2]);
}

Tensor Block(const Design& design, const Module& module, Tensor x, bool shifted, double drop_path) {
  // V1 normalises what goes into a branch, and V2 what comes out.
  const auto add = [&](const Module& norm, const auto& branch) {
    x = x + StochasticDepth(design.v2 ? norm.LayerNorm(branch(x)) : branch(norm.LayerNorm(x)),
                            drop_path);
  };
  add(module / "norm1",
      [&](const Tensor& y) { return WindowAttention(design, module / "attn", y, shifted); });
  add(module / "norm2", [&](const Tensor& y) { return FeedForward(module / "mlp", y, 0, 3); });
  return x;
}

Tensor MergePatches(const Design& design, const Module& module, const Tensor& x) {
  const Shape grid = {x[0], CeilDiv(x[1], 2), 2, CeilDiv(x[2], 2), 2, x[3]};
  const Tensor y = Flatten(
      Permute(Reshape(Pad(x, Shape(4), {0, x[1] % 2, x[2] % 2, 0}), grid), {0, 1, 3, 4, 2, 5}), 3);
  const auto reduce = [&](const Tensor& patches) {
    return (module / "reduction").Linear(patches, 2 * x[3], /*bias=*/false);
  };
  return design.v2 ? (module / "norm").LayerNorm(reduce(y))
                   : reduce((module / "norm").LayerNorm(y));
}

Tensor Build(const Design& design, const Module& top, const Tensor& images, int64_t classes) {
  const Module root = top.With({.linear = Init::Normal(0.02), .linear_bias = kZeros});
  const Module features = root / "features";
  Tensor x =
      (features / "0.2")
          .LayerNorm(Permute((features / "0.0").Conv2d(images, {design.width, 4, 4, 1, 0, true}),
                             {0, 2, 3, 1}));
  for (int stage = 0, done = 0; stage < 4; ++stage) {
    if (stage > 0) x = MergePatches(design, features / (int64_t{2} * stage), x);
    for (int i = 0; i < (stage == 2 ? design.third_depth : 2); ++i) {
      x = Block(design, features / (2 * stage + 1) / i, x, i % 2 == 1,
                design.stochastic_depth * Fraction(done++, design.third_depth + 5));
    }
  }
  return (root / "head")
      .AsHead()
      .Linear(Flatten(Reduce(Reduction::kMean, (root / "norm").LayerNorm(x), {1, 2})), classes);
}

}  // namespace
}  // namespace swin

Family Swin(const v1::ModelSpec& model) {
  Family family;
  for (const bool v2 : {false, true}) {
    for (auto& [size, design] : std::vector<std::pair<std::string, swin::Design>>{
             {"t", {96, 6, 0.2, v2}}, {"s", {96, 18, 0.3, v2}}, {"b", {128, 18, 0.5, v2}}}) {
      if (model.has_drop_path_rate()) design.stochastic_depth = model.drop_path_rate();
      family.push_back({(v2 ? "swin_v2_" : "swin_") + size, "head",
                        std::bind_front(swin::Build, design), "", v2 ? 256 : 224});
    }
  }
  return family;
}

}  // namespace lockstep::model::zoo
