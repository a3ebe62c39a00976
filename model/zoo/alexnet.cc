// Krizhevsky, 2014: One weird trick for parallelizing convolutional neural networks.

#include "model/zoo/parts.h"

namespace lockstep::model::zoo {
namespace alexnet {
namespace {

Tensor Build(const Module& root, const Tensor& images, int64_t classes) {
  const Module features = root / "features";
  Tensor x = Relu((features / 0).Conv2d(images, {64, 11, 4, 1, 2, true}));
  x = (features / 2).MaxPool2d(x, 3, 2);
  x = Relu((features / 3).Conv2d(x, {.channels = 192, .kernel = 5, .bias = true}));
  x = (features / 5).MaxPool2d(x, 3, 2);
  x = Relu((features / 6).Conv2d(x, {.channels = 384, .kernel = 3, .bias = true}));
  x = Relu((features / 8).Conv2d(x, {.channels = 256, .kernel = 3, .bias = true}));
  x = Relu((features / 10).Conv2d(x, {.channels = 256, .kernel = 3, .bias = true}));
  x = Flatten(AdaptiveAvgPool2d((features / 12).MaxPool2d(x, 3, 2), {6, 6}));
  const Module classifier = root / "classifier";
  for (const int layer : {1, 4}) x = Relu((classifier / layer).Linear(Dropout(x, 0.5), 4096));
  return (classifier / 6).AsHead().Linear(x, classes);
}

}  // namespace
}  // namespace alexnet

Family AlexNet() { return {{"alexnet", "classifier.6", alexnet::Build}}; }

}  // namespace lockstep::model::zoo
