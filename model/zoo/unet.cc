// Ronneberger and others, 2015: U-Net; with padding, BatchNorm and nearest upsampling. On an
// encoder it is segmentation_models_pytorch's Unet, with the same names.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace unet {
namespace {

constexpr char kHead[] = "segmentation_head.0";
constexpr LayerOptions kOptions = {kKaimingFanIn, kZeros};

Tensor DoubleConv(const Module& block, const Tensor& x, int64_t width) {
  return ConvNorm(block / "conv2", ConvNorm(block / "conv1", x, {width, 3}, kRelu), {width, 3},
                  kRelu);
}

// To the sides of `level`, which are twice its own or one less.
Tensor Upsample(Tensor x, const Tensor& level) {
  for (const int axis : {3, 2}) {
    std::vector<int64_t> sources(level[axis]);
    for (int64_t i = 0; i < level[axis]; ++i) sources[i] = i / 2;
    x = Take(x, axis, sources);
  }
  return x;
}

Tensor DecoderBlock(const Module& block, const Tensor& x, const Tensor& skip, int64_t width) {
  block.Enter();
  return DoubleConv(block, Concat({Upsample(x, skip), skip}, 1), width);
}

Tensor Logits(const Module& root, const Tensor& x, int64_t classes) {
  return (root / kHead).AsHead().Conv2d(x, {.channels = classes, .kernel = 3, .bias = true});
}

Tensor Build(const v1::ModelSpec& model, const Module& top, Tensor x, int64_t classes) {
  const Module root = top.With(kOptions);
  std::vector<Tensor> levels;
  for (int i = 0; i < model.widths_size(); ++i) {
    const Module block = root / "encoder" / i;
    if (i > 0) x = block.MaxPool2d(x, 2, 2, 0, /*ceil_mode=*/true);
    x = levels.emplace_back(DoubleConv(block, x, model.widths(i)));
  }
  for (size_t i = 1; i < levels.size(); ++i) {
    const Tensor& skip = levels[levels.size() - 1 - i];
    x = DecoderBlock(root / "decoder.blocks" / static_cast<int64_t>(i - 1), x, skip, skip[1]);
  }
  return Logits(top, x, classes);
}

Tensor BuildOnEncoder(const v1::ModelSpec& model, const Module& root, const Tensor& images,
                      int64_t classes) {
  Require(model.widths().empty(), "unet takes widths or an encoder, but not both");
  const std::vector<Tensor> levels = Classifier(model.encoder()).features(root / "encoder", images);
  const Module blocks = (root / "decoder.blocks").With(kOptions).AsNew();
  Tensor x = levels[4];
  for (int i = 0; i < 4; ++i) x = DecoderBlock(blocks / i, x, levels[3 - i], 256 >> i);
  (blocks / 4).Enter();
  return Logits(root, DoubleConv(blocks / 4, Upsample(x, images), 16), classes);
}

}  // namespace
}  // namespace unet

Entry UNet(const v1::ModelSpec& model) {
  if (!model.has_encoder()) return {"unet", unet::kHead, std::bind_front(unet::Build, model)};
  return {"unet", unet::kHead, std::bind_front(unet::BuildOnEncoder, model),
          Classifier(model.encoder()).repository};
}

}  // namespace lockstep::model::zoo
