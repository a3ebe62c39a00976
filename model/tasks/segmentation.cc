#include "model/tasks/segmentation.h"

#include <numeric>
#include <vector>

#include "base/text.h"
#include "job/schema.h"
#include "model/tasks/losses.h"

namespace lockstep::model {
namespace {

Tensor Sum(const Tensor& x, const Axes& axes) { return Reduce(Reduction::kSum, x, axes); }

// 1 where a pixel has a class.
Tensor Counted(const Tensor& masks) {
  return Combine(Arithmetic::kLess, Constant(masks, {1}, {-0.5F}), masks);
}

// The first class with the highest score.
Tensor ArgMax(const Tensor& scores) {
  const int64_t classes = scores[-1];
  std::vector<float> falling(classes);
  std::iota(falling.rbegin(), falling.rend(), 1.F);
  const Tensor best = Combine(Arithmetic::kEqual, scores, Reduce(Reduction::kMax, scores, {-1}));
  return Affine(Reduce(Reduction::kMax, best * Constant(scores, {classes}, falling), {-1}), -1,
                static_cast<double>(classes));
}

}  // namespace

Tensor Segmentation::Masks(Network& network) const {
  const Shape& image = images_.In(network);
  return Reshape(TargetsInput(network, {image[0], image[1]}), {-1, image[0] * image[1], 1});
}

Task::Cut Segmentation::BuildFirstPass(Network& network) const {
  for (const ops::Field& field : job::ImageSchema(images_.In(network))) network.Input(field);
  network.SetDtype(ops::DType::kF32);
  const Tensor masks = Masks(network);
  Tensor weights = Counted(masks);
  if (const auto& given = loss().class_weights(); network.training() && !given.empty()) {
    const Tensor truths = OneHot(masks, given.size());
    weights = truths * ByClass(truths, given, "loss.class_weights");
  }
  return {network.Plain(Sum(weights, {0, 1, 2}), {1})};
}

void Segmentation::Check(const Tensor& outputs) const {
  const Shape& image = images_.In(*outputs.network);
  Require(outputs.rank() == 4 && outputs[2] == image[0] && outputs[3] == image[1], field(),
          ": must end in scores for each of ", image[0], "x", image[1], " pixels, but ends in ",
          ops::ToString(Shape(outputs.shape.begin() + 1, outputs.shape.end())), "; try unet");
  const int64_t weights = loss().class_weights_size();
  Require(weights == 0 || weights == outputs[1], "loss.class_weights: has ",
          Count(weights, "number"), ", but the model has ", Count(outputs[1], "score"));
}

Task::Results Segmentation::Finish(const Tensor& outputs, Value /*labels*/) const {
  Network& network = *outputs.network;
  const int64_t samples = outputs[0];
  const int64_t classes = outputs[3];
  const Tensor masks = Masks(network);
  const Tensor counted = Counted(masks);
  const Tensor truths = OneHot(masks, classes);
  Tensor targets = truths;
  if (const double smoothing = loss().label_smoothing(); smoothing > 0)
    targets = truths * (1 - smoothing) + counted * (smoothing / static_cast<double>(classes));
  if (network.training() && !loss().class_weights().empty())
    targets = targets * ByClass(targets, loss().class_weights(), "loss.class_weights");
  // A batch with nothing to learn has the loss 0.
  const Tensor total =
      Apply({Function::Kind::kClip, 1e-20F, 1e38F}, Wide(network, network.BatchInput({1}, 0)));

  const auto each = [&](const Tensor& head) {
    const Tensor logs = LogSoftmax(Reshape(head, {samples, -1, classes}));
    Tensor losses = Sum(logs * targets, {1, 2}) / total *
                    -static_cast<double>(network.options().shard.batch_samples);
    if (loss().dice() > 0) {
      const Tensor shares = Apply({Function::Kind::kExp}, logs) * counted;
      const Tensor dice = Affine(Sum(shares * truths, {1}), 2, 1) /
                          Affine(Sum(shares, {1}) + Sum(truths, {1}), 1, 1);
      losses = losses + Affine(Reduce(Reduction::kMean, dice, {2}), -loss().dice(), loss().dice());
    }
    return Reshape(losses, {samples, 1});
  };
  Results results = MeanOf(each, outputs, {});
  results.head_width = classes;
  results.row_width = 2 * images_.eval[0] * images_.eval[1];
  if (network.training()) return results;
  const Tensor guesses = ArgMax(Reshape(outputs, {samples, -1, classes}));
  results.outputs = network.Plain(Concat({guesses, masks}, 1), {samples, results.row_width});
  return results;
}

}  // namespace lockstep::model
