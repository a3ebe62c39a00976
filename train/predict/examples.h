#pragma once

#include <span>

#include "lockstep/v1/job.pb.h"
#include "train/setup.h"

namespace lockstep::train {

// What the model makes of a few samples of an evaluation, for the page.
class ExampleCollector {
 public:
  explicit ExampleCollector(const Setup& setup) : setup_(setup) {}

  // Starts an evaluation, of which this worker scores `samples`.
  void Start(Range samples);
  // Keeps a few of those.
  absl::Status Add(int64_t index, std::span<const float> outputs);
  v1::Predictions& predictions() { return predictions_; }

 private:
  absl::Status Illustrate(int64_t index, v1::Prediction& prediction) const;

  const Setup& setup_;
  int64_t stride_ = 0;
  v1::Predictions predictions_;
};

}  // namespace lockstep::train
