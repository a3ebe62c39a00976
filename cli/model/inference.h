#pragma once

#include <memory>
#include <string>

#include "cli/model/trained_model.h"
#include "train/metrics/evaluator.h"

// Puts a trained model's weights on a device, and runs it in this process.
namespace lockstep::cli {

absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const TrainedModel& trained);

// The program and the back end must outlive the result.
absl::StatusOr<std::unique_ptr<train::ModelState>> LoadState(const TrainedModel& trained,
                                                             const model::Program& model,
                                                             ops::Backend& backend);

struct InferenceResult {
  v1::Evaluation evaluation;
  std::string device;
};

// The listener does not hear of samples that were skipped.
absl::StatusOr<InferenceResult> RunInference(const TrainedModel& trained, const train::Setup& setup,
                                             const train::Evaluator::Listener& listener);

}  // namespace lockstep::cli
