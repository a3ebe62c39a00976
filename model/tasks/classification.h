#pragma once

#include "model/tasks/supervised.h"

namespace lockstep::model {

// One class for each sample.
class Classification : public Supervised {
 public:
  Classification(const v1::JobSpec& spec, Body body);

  // The cross-entropy kernel reads the batch's size at run time.
  bool depends_on_batch() const override { return !is_softmax_; }

 private:
  Results Finish(const Tensor& outputs, Value labels) const override;
  Results CrossEntropy(Network& network, Value logits, Value labels) const;

  const bool is_softmax_;
  // In training, the data gives a weight for each class of each sample.
  const bool has_targets_;
};

// Any number of classes for each sample.
class MultiLabel : public Supervised {
 public:
  using Supervised::Supervised;

 private:
  Results Finish(const Tensor& outputs, Value labels) const override;
};

}  // namespace lockstep::model
