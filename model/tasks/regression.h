#pragma once

#include <utility>
#include <vector>

#include "model/tasks/supervised.h"

namespace lockstep::model {

// Numbers for each sample. The model learns them standardised, and predicts them in their units.
class Regression : public Supervised {
 public:
  // Of each target, in the training set. They are empty if that is not known.
  struct Scale {
    std::vector<double> means;
    std::vector<double> deviations;
  };

  Regression(const v1::JobSpec& spec, Body body, Scale scale)
      : Supervised(spec, std::move(body)), scale_(std::move(scale)) {}

 private:
  void Check(const Tensor& outputs) const override;
  Tensor Predictions(const Tensor& outputs) const override;
  Results Finish(const Tensor& outputs, Value labels) const override;

  const Scale scale_;
};

}  // namespace lockstep::model
