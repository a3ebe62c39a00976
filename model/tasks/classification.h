#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/task.h"

namespace lockstep::model {

// One image in and one class out, with cross-entropy.
class Classification : public Task {
 public:
  struct Options {
    // From channels-first images to logits.
    std::function<Tensor(const Tensor& images)> architecture;
    // Of the job, for messages.
    std::string field;
    // [height, width, channels]
    Shape image;
    float label_smoothing = 0;
    // In training, the data gives a weight for each class of each sample.
    bool has_targets = false;
  };

  explicit Classification(Options options) : options_(std::move(options)) {}

  const std::vector<std::string>& metric_names() const override { return metric_names_; }
  Results Build(Network& network) const override;

 protected:
  // The loss of [samples, classes] in training, and otherwise their scores.
  Results Finish(Network& network, Value logits, Value labels) const;

 private:
  Results AddLoss(Network& network, Value logits, Value labels) const;
  Results AddScores(Network& network, Value logits, Value labels) const;

  const Options options_;
  const std::vector<std::string> metric_names_ = {"top1", "top5"};
};

}  // namespace lockstep::model
