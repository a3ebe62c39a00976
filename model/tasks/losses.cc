#include "model/tasks/losses.h"

#include <numeric>
#include <vector>

#include "base/text.h"

namespace lockstep::model {

using Kind = Function::Kind;

Tensor Affine(const Tensor& x, double factor, double offset) {
  return Apply({Kind::kAffine, static_cast<float>(factor), static_cast<float>(offset)}, x);
}

Tensor ByClass(const Tensor& logits, const google::protobuf::RepeatedField<double>& numbers,
               std::string_view key) {
  Require(numbers.size() == 1 || numbers.size() == logits[-1], key, ": has ",
          Count(numbers.size(), "number"), ", but the model has ", Count(logits[-1], "score"));
  return Constant(logits, {numbers.size()}, std::vector<float>(numbers.begin(), numbers.end()));
}

Tensor SigmoidLoss(const v1::LossSpec& loss, const Tensor& logits, const Tensor& targets) {
  const Tensor opposite = logits * -1;
  const Tensor negatives = Affine(targets, -1, 1);
  const Tensor positives = loss.pos_weight().empty()
                               ? targets
                               : targets * ByClass(logits, loss.pos_weight(), "loss.pos_weight");
  Tensor each =
      positives * Apply({Kind::kSoftplus}, opposite) + negatives * Apply({Kind::kSoftplus}, logits);
  if (loss.kind() != "focal") return each;
  if (loss.gamma() > 0) {
    const Tensor wrong = targets * Apply(kSigmoid, opposite) + negatives * Apply(kSigmoid, logits);
    // A power below 1 has no slope at 0.
    each = each * Apply({Kind::kPower, static_cast<float>(loss.gamma())},
                        Apply({Kind::kClip, 1e-20F, 2}, wrong));
  }
  return loss.alpha() < 0 ? each : each * Affine(targets, 2 * loss.alpha() - 1, 1 - loss.alpha());
}

Tensor RegressionLoss(const v1::LossSpec& loss, const Tensor& errors) {
  if (loss.kind() == "mse") return errors * errors;
  Tensor size = Apply({Kind::kAbs}, errors);
  if (loss.kind() == "l1") return size;
  const Tensor near = Apply({Kind::kClip, -1, static_cast<float>(loss.delta())}, size);
  return near * (size - near * 0.5);
}

Tensor LogSoftmax(const Tensor& logits) {
  const Tensor shifted = logits - Detach(Reduce(Reduction::kMax, logits, {-1}));
  return shifted - Apply({Kind::kLog}, Reduce(Reduction::kSum, Apply({Kind::kExp}, shifted), {-1}));
}

Tensor OneHot(const Tensor& labels, int64_t classes) {
  std::vector<float> numbers(classes);
  std::iota(numbers.begin(), numbers.end(), 0.F);
  return Combine(Arithmetic::kEqual, labels, Constant(labels, {classes}, std::move(numbers)));
}

}  // namespace lockstep::model
