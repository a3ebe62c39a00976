#pragma once

#include <string>
#include <vector>

#include "data/image/transform.h"
#include "data/splits.h"
#include "ops/core/shard_info.h"

namespace lockstep::data {

// One thread's memory for preparing images, worth keeping between them.
struct Scratch {
  Image image;
  // Follows the image, if the data set has masks.
  Image mask;
  Image spare;
  RgbImage decoded;
  std::string file;
};

// A job's transforms for one split, checked against the shape of its images. Thread-safe.
class Transforms {
 public:
  static absl::StatusOr<Transforms> Create(const v1::DataSpec& spec, Split split, ImageShape input);

  ImageShape output_shape() const { return shape_; }

  // Leaves the transformed sample in the scratch's image and mask. Its random numbers are those of
  // the shard's sample number `within`. The caller puts the sample's name before an error.
  absl::Status Load(const Dataset& dataset, int64_t index, const ops::ShardInfo& shard,
                    int64_t within, Scratch& scratch) const;
  // The same in two parts. The second is a `normalize` that ends the transforms, if there is one,
  // and works on an image of any size.
  absl::Status LoadUnnormalized(const Dataset& dataset, int64_t index, const ops::ShardInfo& shard,
                                int64_t within, Scratch& scratch) const;
  absl::Status Normalize(Image& image) const;

 private:
  std::vector<Transform> transforms_;
  bool ends_with_normalize_ = false;
  ImageShape shape_;
};

// How a model wants its photographs. The defaults are ImageNet's usual ones.
struct Preprocessing {
  int size = 224;
  // Of the shorter side, in evaluation.
  double crop_share = 0.875;
  std::string interpolation = "bilinear";
  std::vector<double> mean = {0.485, 0.456, 0.406};
  std::vector<double> deviation = {0.229, 0.224, 0.225};
};

// Unless `transforms` is given, fills each of the three lists that is not given with the usual
// recipe. The job must be completed again afterwards.
void FillTransforms(const Preprocessing& usual, int64_t channels, v1::DataSpec& spec);

// The same for pretrained weights, whose normalisation also ends a `transforms` that is given,
// unless the job has one.
void FillForWeights(const Preprocessing& wanted, int64_t channels, v1::JobSpec& job);

}  // namespace lockstep::data
