#pragma once

#include <utility>

#include "model/tasks/supervised.h"

namespace lockstep::model {

// A class for each pixel. The loss is the cross-entropy of all the batch's pixels that are not
// ignored, plus each image's Dice loss. In evaluation a sample's outputs are the class that it
// gives each pixel, and then its mask.
class Segmentation : public Supervised {
 public:
  // Each is [height, width, channels].
  struct Images {
    const Shape& In(const Network& network) const { return network.training() ? train : eval; }

    Shape train;
    Shape eval;
  };

  Segmentation(const v1::JobSpec& spec, Body body, Images images)
      : Supervised(spec, std::move(body)), images_(std::move(images)) {}

  // It finds the total weight of the batch's pixels.
  bool HasFirstPass(Mode /*mode*/) const override { return true; }
  Cut BuildFirstPass(Network& network) const override;

 private:
  void Check(const Tensor& outputs) const override;
  Results Finish(const Tensor& outputs, Value labels) const override;
  // [samples, pixels, 1]
  Tensor Masks(Network& network) const;

  const Images images_;
};

}  // namespace lockstep::model
