#pragma once

#include <functional>

#include "base/random.h"
#include "data/image/augment/sample.h"
#include "data/image/resample.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// A part of an image, and the shape that it is resized to.
struct Framing {
  Box box;
  ImageShape shape;
  Filter filter;
};

// One transform. It has one of the two functions.
struct Transform {
  // For those that resize, and so can be the first thing done to an image's bytes.
  std::function<Framing(const ImageShape&, RandomStream&)> frame;
  std::function<absl::Status(const Sample&, RandomStream&)> apply;
};

// Moves `shape`, whose sides need not be known, to what the transform makes of it.
absl::StatusOr<Transform> MakeTransform(const v1::Transform& transform, ImageShape& shape);

absl::Status CheckWithinLimit(const ImageShape& shape);

}  // namespace lockstep::data
