// Simonyan and Zisserman, 2014: Very deep convolutional networks for large-scale image recognition.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace vgg {
namespace {

// The convolutions between one pooling and the next.
using Depths = std::array<int, 5>;

Tensor Build(Depths depths, bool normalised, const Module& top, Tensor x, int64_t classes) {
  const Module root = top.With(kConvolutional);
  const Module features = root / "features";
  int layer = 0;
  for (int stage = 0; stage < 5; ++stage) {
    for (int i = 0; i < depths[stage]; ++i, ++layer) {
      x = (features / layer++)
              .Conv2d(x, {.channels = 64 << std::min(stage, 3), .kernel = 3, .bias = true});
      x = Relu(normalised ? (features / layer++).BatchNorm(x) : x);
    }
    x = (features / layer++).MaxPool2d(x, 2, 2);
  }
  x = Flatten(AdaptiveAvgPool2d(x, {7, 7}));
  for (const int i : {0, 3}) x = Dropout(Relu((root / "classifier" / i).Linear(x, 4096)), 0.5);
  return (root / "classifier" / 6).AsHead().Linear(x, classes);
}

}  // namespace
}  // namespace vgg

Family Vgg() {
  Family family;
  for (const auto& [name, depths] :
       std::vector<std::pair<std::string, vgg::Depths>>{{"vgg11", {1, 1, 2, 2, 2}},
                                                        {"vgg13", {2, 2, 2, 2, 2}},
                                                        {"vgg16", {2, 2, 3, 3, 3}},
                                                        {"vgg19", {2, 2, 4, 4, 4}}}) {
    family.push_back({name, "classifier.6", std::bind_front(vgg::Build, depths, false)});
    family.push_back({name + "_bn", "classifier.6", std::bind_front(vgg::Build, depths, true)});
  }
  return family;
}

}  // namespace lockstep::model::zoo
