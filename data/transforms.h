#pragma once

#include <functional>
#include <vector>

#include "data/dataset.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

enum class Split : uint8_t { kTrain, kEval };

// A job's transforms for one split, checked against the shape of its images. Thread-safe.
class Transforms {
 public:
  static absl::StatusOr<Transforms> Create(const v1::DataSpec& spec, Split split, ImageShape input);

  ImageShape output_shape() const { return shape_; }

  // `spare` is working memory, worth keeping between calls.
  void Apply(Image& image, Image& spare) const;

 private:
  using Step = std::function<void(Image& image, Image& spare)>;

  absl::Status Append(const v1::Normalize& spec);
  absl::Status Append(const v1::Pad& spec);

  std::vector<Step> steps_;
  ImageShape shape_;
};

}  // namespace lockstep::data
