// Iandola and others, 2016: SqueezeNet.

#include <algorithm>

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace squeezenet {
namespace {

struct Design {
  Conv stem;
  // The Fire modules that follow a pooling.
  std::array<int, 3> pooled;
};

Tensor Fire(const Module& module, const Tensor& x, int64_t squeezed) {
  const Tensor y = Relu((module / "squeeze").Conv2d(x, {.channels = squeezed, .bias = true}));
  return Concat({Relu((module / "expand1x1").Conv2d(y, {.channels = 4 * squeezed, .bias = true})),
                 Relu((module / "expand3x3")
                          .Conv2d(y, {.channels = 4 * squeezed, .kernel = 3, .bias = true}))},
                1);
}

Tensor Build(const Design& design, const Module& root, const Tensor& images, int64_t classes) {
  const Module features = (root / "features").With({{6, Init::Fan::kIn}, kZeros});
  Tensor x = Relu((features / 0).Conv2d(images, design.stem));
  for (int fire = 0, layer = 2; fire < 8; ++fire) {
    if (std::ranges::count(design.pooled, fire) > 0)
      x = (features / layer++).MaxPool2d(x, 3, 2, 0, /*ceil_mode=*/true);
    x = Fire(features / layer++, x, int64_t{16} * (fire / 2 + 1));
  }
  const Module head = (root / "classifier" / 1).With({Init::Normal(0.01), kZeros}).AsHead();
  return Flatten(
      GlobalAverage(Relu(head.Conv2d(Dropout(x, 0.5), {.channels = classes, .bias = true}))));
}

}  // namespace
}  // namespace squeezenet

Family SqueezeNet() {
  return {
      {"squeezenet1_0", "classifier.1",
       std::bind_front(squeezenet::Build, squeezenet::Design{{96, 7, 2, 1, 0, true}, {0, 3, 7}})},
      {"squeezenet1_1", "classifier.1",
       std::bind_front(squeezenet::Build, squeezenet::Design{{64, 3, 2, 1, 0, true}, {0, 2, 4}})}};
}

}  // namespace lockstep::model::zoo
