#pragma once

#include "train/generation.h"
#include "train/metrics/confusion.h"
#include "train/metrics/evaluator.h"
#include "train/predict/examples.h"
#include "train/state.h"

namespace lockstep::train {

// Evaluates a job on its schedule, with the moving average if it keeps one. The metrics go to the
// state's tracker, and the confusion matrix, predictions and generated text to the observer.
class Validator {
 public:
  // The arguments must outlive it.
  Validator(const Setup& setup, TrainState& state, Observer& observer);
  Validator(const Validator&) = delete;

  // Every worker calls it at every sync point.
  absl::Status EvaluateIfDue(const Generation& generation);

 private:
  absl::Status Evaluate(const Generation& generation);
  absl::Status ShowSample();

  const Setup& setup_;
  TrainState& state_;
  Observer& observer_;
  ConfusionCounter confusion_;
  ExampleCollector examples_;
  Evaluator evaluator_;
};

}  // namespace lockstep::train
