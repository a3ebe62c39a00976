// Ma and others, 2018: ShuffleNet V2.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace shufflenet {
namespace {

// Of the three stages, and of the last convolution.
using Widths = std::array<int64_t, 4>;

Tensor Unit(const Module& module, const Tensor& x, int64_t half, int64_t stride) {
  Tensor left = Slice(x, 1, 0, x[1] / 2);
  Tensor right = Slice(x, 1, x[1] / 2, x[1] / 2);
  if (stride > 1) {
    left = ConvNorm(module / "branch1",
                    ConvNorm(module / "branch1", x, {x[1], 3, stride, x[1]}, kIdentity), {half},
                    kRelu, 2);
    right = x;
  }
  right = ConvNorm(module / "branch2", right, {half}, kRelu);
  right = ConvNorm(module / "branch2", right, {half, 3, stride, half}, kIdentity, 3);
  right = ConvNorm(module / "branch2", right, {half}, kRelu, 5);
  module.Enter();
  const Tensor both = Concat({left, right}, 1);
  return Reshape(Transpose(Reshape(both, {both[0], 2, half, both[2], both[3]}), 1, 2), both.shape);
}

Tensor Build(const Widths& widths, const Module& root, const Tensor& images, int64_t classes) {
  Tensor x =
      (root / "maxpool").MaxPool2d(ConvNorm(root / "conv1", images, {24, 3, 2}, kRelu), 3, 2, 1);
  for (int stage = 0; stage < 3; ++stage) {
    for (int i = 0; i < (stage == 1 ? 8 : 4); ++i)
      x = Unit(root / absl::StrCat("stage", stage + 2) / i, x, widths[stage] / 2, i == 0 ? 2 : 1);
  }
  return (root / "fc")
      .AsHead()
      .Linear(Flatten(GlobalAverage(ConvNorm(root / "conv5", x, {widths[3]}, kRelu))), classes);
}

Entry Named(const std::string& size, const Widths& widths) {
  return {"shufflenet_v2_" + size, "fc", std::bind_front(Build, widths)};
}

}  // namespace
}  // namespace shufflenet

Family ShuffleNet() {
  using shufflenet::Named;
  return {Named("x0_5", {48, 96, 192, 1024}), Named("x1_0", {116, 232, 464, 1024}),
          Named("x1_5", {176, 352, 704, 1024}), Named("x2_0", {244, 488, 976, 2048})};
}

}  // namespace lockstep::model::zoo
